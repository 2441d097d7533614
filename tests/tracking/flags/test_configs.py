"""A config file that is named on the command line or by a flag is the script's flags."""

from pathlib import Path

import pytest

from tests.support import script, tfruns
from tfruns_py import FlagError, latest_run, rerun, train, tune

FLAGS = {"optim.lr": 0.001, "optim.betas": [0.9, 0.99], "name": "007", "dropout": 0}
FILES = {
    "a.yaml": "optim:\n  lr: 1e-3\n  betas: [0.9, 0.99]\nname: '007'\ndropout: 0",
    "a.json": '{"optim": {"lr": 1e-3, "betas": [0.9, 0.99]}, "name": "007", "dropout": 0}',
    "a.toml": 'name = "007"\ndropout = 0\n[optim]\nlr = 1e-3\nbetas = [0.9, 0.99]',
}


def loading(how, then="", more=""):
    source = f"""
        import argparse, json, pathlib, tomllib, types, yaml
        parser = argparse.ArgumentParser()
        parser.add_argument("--config", default="a.yaml"){more}
        args = parser.parse_args()
        cfg = {how}
        {then}
        print(float(cfg["optim"]["lr"]), repr(cfg["name"]), cfg["dropout"])
    """
    for name, text in FILES.items():
        script(text, name)
    return script(source)


@pytest.mark.parametrize(
    ("file", "how"),
    [
        ("a.yaml", "yaml.safe_load(open(args.config))"),
        ("a.yaml", "yaml.load(pathlib.Path(args.config).read_text(), yaml.FullLoader)"),
        ("a", "yaml.safe_load(open(f'{args.config}.yaml', 'rb'))"),
        ("./a.json", "json.load(open(args.config))"),
        ("a.toml", "tomllib.load(open(args.config, 'rb'))"),
    ],
)
def test_its_keys_are_flags_that_can_be_set(file, how):
    run = train(loading(how), {"name": "8", "dropout": 0.5}, args=["--config", file])
    assert run.output == "0.001 '8' 0.5\n"
    assert run.flags == FLAGS | {"config": file, "name": "8", "dropout": 0.5}
    assert all(Path(name).read_text() == text for name, text in FILES.items())


def test_its_keys_can_be_swept_rerun_and_passed_back():
    table = tune(loading("yaml.safe_load(open(args.config))"), {"optim.lr": [0.1, 0.2]})
    assert list(table["flag_optim.lr"]) == [0.1, 0.2]
    script("changed", "a.yaml")
    again = rerun(table.id[1])
    script(FILES["a.yaml"], "a.yaml")
    assert again.output == train("train.py", again.flags).output == "0.2 '007' 0\n"
    with pytest.raises(FlagError, match=r"Unknown flag 'optim\.rl'"):
        tune("train.py", {"optim.rl": [0.1, 0.2]})


def test_a_script_with_no_parser_keeps_its_constants():
    script(FILES["a.yaml"], "a.yaml")
    source = "import sys, yaml\nN = 1\nprint(yaml.safe_load(open(sys.argv[1]))['dropout'], N)"
    run = train(script(source), {"dropout": 1, "N": 2}, args=["a.yaml"])
    assert (run.output, run.flags) == ("1 2\n", FLAGS | {"dropout": 1, "N": 2})


def test_a_file_of_over_2000_values_is_data():
    script("".join(f"w{n}: 1\n" for n in range(2001)), "words.yaml")
    source = "import sys, yaml\nprint(len(yaml.safe_load(open(sys.argv[1]))))"
    run = train(script(source), args=["words.yaml"])
    assert (run.output, run.flags) == ("2001\n", {})


def test_a_key_that_held_text_takes_a_number_or_whatever_else_is_given():
    script("batch: auto\nresume: last.pt\ngpus: all\nid: '007'\nepochs: 3", "c.yaml")
    script("import sys, yaml; print(*map(repr, yaml.safe_load(open(sys.argv[1])).values()))")
    given = {"batch": 32, "resume": False, "gpus": [0, 1], "id": 8, "epochs": "auto"}
    run = train("train.py", given, args=["c.yaml"])
    assert (run.output, run.flags) == ("32 False [0, 1] 8 'auto'\n", given)
    typed = ["batch=1e-3", "resume=false", "gpus=2", "id=8"]
    done = tfruns("train", *(f"--flag={flag}" for flag in typed), "train.py", "c.yaml")
    assert (done.stdout, latest_run().flags["gpus"]) == ("0.001 False 2 '8' 3\n", 2)


ENVIRONMENTS = ["CartPole-v1", "Pong-v0.1", *(f"Game{n}" for n in range(30))]


@pytest.mark.parametrize(
    ("choice", "typed", "used"),
    [
        ("all[args.env]", [], {"CartPole-v1"}),
        ("all[args.env]", ["--env=Pong-v0.1"], {"Pong-v0.1"}),
        ("{**all['common'], **all[args.env]}", ["--env=Game3"], {"common", "Game3"}),
        ("all[os.environ['GAME']]", ["--env=none"], {"Game7"}),
        ("all['Game' + args.env[1:]]", ["--env=g1"], set()),
    ],
)
def test_of_many_like_sections_only_those_that_can_have_been_used_are_flags(
    choice, typed, used, monkeypatch
):
    if "GAME" in choice:
        monkeypatch.setenv("GAME", "Game7")
    sections = [f"{name}: {{lr: 0.1, steps: 5}}" for name in (*ENVIRONMENTS, "common")]
    script("\n".join(["seed: 1", "odd: {noise: 1}", *sections]), "ppo.yaml")
    source = f"""
        import argparse, os, sys, yaml
        all = yaml.safe_load(open(sys.argv[1]))
        parser = argparse.ArgumentParser()
        parser.add_argument("file"), parser.add_argument("--env", default="CartPole-v1")
        args = parser.parse_args()
        print({choice})
    """
    run = train(script(source), args=["ppo.yaml", *typed])
    keys = {f"{section}.{key}" for section in used for key in ("lr", "steps")}
    assert run.flags.keys() == {"file", "env", "seed", *keys}


def test_a_few_like_sections_are_all_flags_unless_one_is_chosen():
    text = "nets: {encoder: {width: 1}, decoder: {width: 2}}\nsets: {a: {n: 1}, b: {n: 2}}\nset: b"
    script("import sys, yaml; yaml.safe_load(open(sys.argv[1]))")
    nets = {"nets.encoder.width": 1, "nets.decoder.width": 2}
    assert train("train.py", args=[script(text, "c.yaml")]).flags == nets | {
        "set": "b",
        "sets.b.n": 2,
    }
    run = train("train.py", {"set": "a", "nets.encoder.width": 3}, args=["c.yaml"])
    assert run.flags == nets | {"set": "a", "sets.a.n": 1, "nets.encoder.width": 3}


def test_like_sections_that_are_used_together_are_all_flags():
    text = """
        mode: train
        data: {train: {n: 1}, val: {n: 2}}
        nets: {encoder: {width: 1}, decoder: {width: 2}}
        layers: {l1: {d: 1}, l2: {d: 2}, l3: {d: 3}, l4: {d: 4}, l5: {d: 5}}
    """
    source = """
        import sys, yaml
        config = yaml.safe_load(open(sys.argv[1]))
        print([config["data"][split] for split in ("train", "val")], config["nets"]["encoder"])
        print([layer for layer in config["layers"].values()])
    """
    assert len(train(script(source), args=[script(text, "c.yaml")]).flags) == 10


def test_a_file_that_nothing_names_is_no_flag():
    assert train(loading("json.load(open('a.json'))")).flags == {"config": "a.yaml"}


@pytest.mark.parametrize(
    ("then", "typed", "used"),
    [
        ("cfg['dropout'] = args.dropout", [], 0.3),
        ("vars(args).update(cfg)", [], 0),
        ("cfg = {**cfg, 'dropout': args.dropout}", ["--dropout=0.4"], 0.4),
        ("rate = cfg.get('dropout', args.dropout)", ["--dropout=0.4"], 0),
        ("pass", ["--dropout=0.4"], 0.4),
        ("pass", [], None),
    ],
)
def test_a_key_that_is_also_an_option_is_what_training_used_or_else_no_column(then, typed, used):
    option = "; parser.add_argument('--dropout', type=float, default=0.3)"
    loading("yaml.safe_load(open(args.config))", then, option)
    assert train("train.py", args=typed).flags.get("dropout") == used


def test_a_key_that_the_script_copies_over_its_option_can_be_swept():
    option = "; parser.add_argument('--dropout', type=float, default=0.3)"
    then = "[setattr(args, *item) for item in cfg.items()]; cfg = vars(args)"
    table = tune(
        loading("yaml.safe_load(open(args.config))", then, option), {"dropout": [0.1, 0.2]}
    )
    assert list(table.flag_dropout) == [0.1, 0.2]
    assert rerun(table.id[0]).output == "0.001 '007' 0.1\n"


def test_a_change_to_the_config_or_to_a_copy_of_it_counts():
    how = "yaml.safe_load(open(args.config))"
    assert train(loading(how, "cfg['optim']['lr'] = 0.5")).flags["optim.lr"] == 0.5
    assert train(loading(f"dict({how})", "cfg['dropout'] += 1")).flags["dropout"] == 1
