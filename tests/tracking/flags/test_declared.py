import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import python, script
from tfruns_py import FlagError, RunFailed, TfrunsWarning, flag, flags, start_run, train

DECLARING = """
    from tfruns_py import flag, flags
    FLAGS = flags(a=0, b=0, c=0, d=0, lr=flag(0.1, help="Step size"), rev="main", api_key="")
"""


def parsed(arguments, **defaults):
    sys.argv[1:] = arguments
    return flags(**defaults)


def test_values_come_from_defaults_then_file_then_command_line_then_train():
    Path("flags.yml").write_text("b: 1\nc: 1\nd: 1\n")
    run = train(script(DECLARING), {"d": 3}, args=["--c", 2, "--d=2"])
    assert [run.flags[name] for name in "abcd"] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("default", "arguments", "expected"),
    [
        (0.1, ["--x", "-1e-3"], -0.001),
        (0.1, ["--x=1"], 1.0),
        (1, ["--x", "1e6"], 1_000_000),
        (1, ["--X", "007"], 7),
        (1, ["--x", str(2**70 + 1)], 2**70 + 1),
        ("a", ["--x", "1.10"], "1.10"),
        ("a", ["--x=a=b"], "a=b"),
        ("a", ["--x", "none"], "none"),
        (False, ["--x"], True),
        (True, ["--no-x"], False),
        (True, ["--x", "False"], False),
        (True, ["--x=off"], False),
        ([1], ["--x", "64", "32"], [64, 32]),
        ([1], ["--x", "64,32"], [64, 32]),
        ([1], ["--x", "[64, 32]"], [64, 32]),
        ([1], ["--x"], []),
        (["a"], ["--x", "1.10"], ["1.10"]),
        ((0.9, 0.99), ["--x", "(1, 0.5)"], (1.0, 0.5)),
        ({}, ["--x", '{"a": 1}'], {"a": 1}),
        (None, ["--x", "0.5"], 0.5),
        (None, ["--x", "695e0514"], "695e0514"),
        (Path("a"), ["--x", "b"], Path("b")),
        (np.float64(0.1), ["--x", "2"], 2.0),
        (flag(None, type=float), ["--x", "2"], 2.0),
        (flag(None, type=float), ["--x", "None"], None),
        (flag(0.1, choices=[0.1, None, "auto"]), ["--x", "auto"], "auto"),
        (flag(0.1, choices=[0.1, None, "auto"]), ["--x", "null"], None),
        (1, ["data.csv", "--x", "2"], 2),
    ],
)
def test_a_value_gets_the_type_of_its_default(default, arguments, expected):
    assert repr(parsed(arguments, x=default).x) == repr(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["--dropuot", "0.2"],
            "Unknown flag 'dropuot' on the command line. Did you mean 'dropout'",
        ),
        (["dropuot=0.2"], "'dropuot=0.2'.*--name=value"),
        (["--dropout", "much"], "'dropout' needs a value of type float.*'much'"),
        (["--dropout", "0,5"], "'dropout' needs"),
        (["--epochs", "2.5"], "'epochs' needs a value of type int"),
        (["--epochs"], "'epochs' takes one value"),
        (["--fast", "maybe"], "'fast' needs a value of type bool"),
        (["--opt", "lion"], "'opt' cannot be 'lion'.*adam"),
    ],
)
def test_a_bad_flag_is_named(arguments, message):
    with pytest.raises(FlagError, match=message):
        parsed(
            arguments, dropout=0.1, epochs=1, fast=False, opt=flag("sgd", choices=["sgd", "adam"])
        )


@pytest.mark.parametrize("value", [True, None, [1], 2.5, {"a": 1}])
def test_a_python_value_is_not_bent_to_fit(value):
    with pytest.raises(FlagError, match="epochs"), start_run({"epochs": value}):
        flags(epochs=1)


def test_an_undeclared_flag_fails_the_run_with_a_message_and_no_traceback(capfd):
    with pytest.raises(RunFailed, match="Unknown flag 'lrr'") as caught:
        train(script(DECLARING), {"lrr": 1})
    assert caught.value.run.flags == {}
    assert "Traceback" not in capfd.readouterr().err


def test_flags_that_the_script_never_reads_are_reported_and_not_recorded():
    with pytest.warns(TfrunsWarning, match="'dropuot'"):
        run = train(script("pass"), {"dropuot": 0.2})
    assert run.flags == {}


def test_yaml_text_is_typed_by_the_flag_that_takes_it():
    Path("given.yml").write_text("lr: 1e-3\nrev: 695e0514\n")
    run = train(script(DECLARING), "given.yml")
    assert (run.flags["lr"], run.flags["rev"]) == (0.001, "695e0514")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yml", "# mine\r\n\r\nBatch-Size: 8\r\ncountry: no\r\nfast: YES\r\n"),
        ("a.JSON", json.dumps({"batch_size": "8", "country": "no", "fast": True})),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(name, text, encoding):
    Path(name).write_bytes(text.encode(encoding))
    with start_run(name):
        assert flags(batch_size=1, country="se", fast=False) == {
            "batch_size": 8,
            "country": "no",
            "fast": True,
        }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr: [1", "flags.yml.*line 1"),
        ("lr=0.1", "'name: value'"),
        ("lr: 1\nlr: 2", "'lr' is set twice"),
        ("lr: 1\nLR: 2", "'lr' is set twice"),
        ("lr:", "'lr' needs a value"),
        ("rl: 1", "Unknown flag 'rl' in flags.yml"),
        ("a: &a [*a]", "deep"),
        ("a: " + "[" * 5000, "deep|recursion"),
        (
            "a: &a [1,1,1,1,1,1,1,1]\n"
            + "".join(
                f"{y}: &{y} [{f'*{x},' * 9}]\n" for x, y in zip("abcdefg", "bcdefgh", strict=True)
            ),
            "100,000 values",
        ),
        ("#" * 300_000, "larger than 256 KB"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file_is_refused_with_its_cause(text, message):
    Path("flags.yml").write_text(text)
    with pytest.raises(FlagError, match=message):
        flags(lr=0.1)


def test_a_broken_flags_yml_does_not_stop_a_script_that_has_no_flags():
    Path("flags.yml").write_text("{")
    assert train(script("pass")).status == "completed"


def test_profiles_build_on_default_and_on_what_they_inherit(monkeypatch):
    Path("flags.yml").write_text(
        "default: {a: 1, b: 1}\nbig: &big {b: 2, c: 2}\nhuge: {inherits: big, c: 3}\nm: {<<: *big}"
    )
    script(DECLARING)
    assert [train(config="huge").flags[name] for name in "abcd"] == [1, 2, 3, 0]
    assert flags(a=0, b=0, c=0) == {"a": 1, "b": 1, "c": 0}
    monkeypatch.setenv("TFRUNS_CONFIG", "m")
    assert flags(a=0, b=0, c=0) == {"a": 1, "b": 2, "c": 2}


def test_a_mistyped_profile_stops_before_there_is_a_run():
    Path("flags.yml").write_text("big: {a: 2}")
    with pytest.raises(FlagError, match=r"No profile 'bog'.*Did you mean 'big'"):
        train(script(DECLARING), config="bog")
    assert not Path("tfruns").exists()


def test_nested_flags_are_merged_and_recorded_with_dots():
    Path("flags.yml").write_text("opt: {lr: 1e-2}")
    with start_run() as run:
        values = parsed(["--opt.decay", "1"], opt={"lr": 0.1, "decay": 0.0, "name": "sgd"})
    assert (values.opt.lr, values["opt"]["decay"]) == (0.01, 1.0)
    assert run.flags == {"opt.lr": 0.01, "opt.decay": 1.0, "opt.name": "sgd"}


def test_help_lists_the_flags():
    result = python(script(DECLARING), "--help")
    assert result.returncode == 0
    assert "--lr FLOAT     Step size (default: 0.1)" in result.stdout


def test_flags_are_read_only_and_can_be_pickled():
    values = flags(lr=0.1)
    assert pickle.loads(pickle.dumps(values)).lr == 0.1
    with pytest.raises(AttributeError, match="read-only"):
        values.lr = 1
    with pytest.raises(AttributeError, match="Did you mean 'lr'"):
        _ = values.lrr


def test_run_dir_placeholder_is_filled_in_flags_and_arguments():
    script("from tfruns_py import flags; print(*flags(a='', b='').values())")
    run = train(flags={"a": "{run_dir}/a"}, args=["--b", "{run_dir}/b"])
    assert run.output == f"{run.run_dir}/a {run.run_dir}/b\n"


def test_secrets_reach_the_script_but_no_file(project):
    Path("flags.yml").write_text("db: {password: hunter1}")
    script("""
        from tfruns_py import flags
        F = flags(api_key="", hf_token="", eos_token="</s>", db={"password": ""})
        assert [F.db.password, F.api_key, F.hf_token] == ["hun" + f"ter{n}" for n in "123"]
    """)
    run = train(flags={"api_key": "hunter2"}, args=["--hf-token", "hunter3"])
    assert run.flags == {
        "api_key": "***",
        "hf_token": "***",
        "eos_token": "</s>",
        "db.password": "***",
    }
    assert run.command[-2:] == ["--hf-token", "***"]
    files = [file for file in (project / "tfruns").rglob("*") if file.is_file()]
    assert [file for file in files if b"hunter" in file.read_bytes()] == []


def test_secrets_are_masked_inside_a_shell_command():
    run = train(["sh", "-c", "WANDB_API_KEY=abc true --password 'a b' --lr=1"])
    assert run.command[-1] == "WANDB_API_KEY=*** true --password *** --lr=1"
