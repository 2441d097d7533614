"""No secret, and nothing of a private file, leaves a run or reaches another user of the store."""

import base64
import json
import os
import pickle
import shutil
import signal
import zipfile
from pathlib import Path

import pytest
import yaml
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from tests.boards import hparams_rows, post
from tests.leaks import (
    AGAIN,
    ARGS,
    FLAGS,
    leaks_below,
    leaks_to_others,
    plant,
    planted_in,
    readable_by_others,
)
from tests.support import (
    TFRUNS,
    make_run,
    plugins_in,
    script,
    tfruns,
    wait_for,
    wait_for_text,
    write_events,
)
from tfruns_py import (
    compare_runs,
    copy_run,
    copy_run_files,
    export_runs,
    import_runs,
    latest_run,
    ls_runs,
    rerun,
    resume_run,
    run_info,
    start_run,
    tag_runs,
    tensorboard,
    train,
    tune,
    view_run,
)
from tfruns_py.common import secrets_in, with_masks


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_nothing_planted_leaves_a_run(monkeypatch, capfd, project):
    plant(monkeypatch)
    run = train("train.py", FLAGS, args=ARGS, check=False)
    assert len(planted_in(capfd.readouterr().out)) == 9  # the terminal shows them all
    assert run["error_message"] == "ValueError: refused *** and ***"
    assert " ".join(run.command[2:]) == "cifar --verbose *** --password *** --auth ***(HF_TOKEN)"
    assert run.flags["header"] == "Bearer ***(HF_TOKEN)"
    assert "test 1: loss 0.1, token=5\n" in run.output

    script("lr: 0.2\ndb:\n  user: me\n  password: planted0rotated\n", "config.yaml")
    swept = tune("train.py", {**FLAGS, "verbose": [False]}, args=ARGS)
    assert list(swept["status"]) == ["completed"]
    again = rerun(run, {**AGAIN, "verbose": False})
    assert (again.flags["lr"], "planted0config" in capfd.readouterr().out) == (0.1, True)
    assert 'goes on from {"epoch": 3}' in resume_run(again, AGAIN).output

    out = project.parent / "out"
    out.mkdir()
    page = view_run(run, to=out / "run.html").html
    assert "password" in page
    assert base64.b64encode(b"planted0vault").decode() not in page
    assert "lr: 0.2" in compare_runs([run, swept["id"][0]], to=out / "comparison.html").html
    for ending in ("csv", "json", "md", "html"):
        export_runs(ls_runs(), out / f"runs.{ending}")
    (out / "show.txt").write_text(tfruns("show", run.id).stdout)
    with tensorboard() as board:
        both = [run.id, swept["id"][0]]
        asked = [("page", run.id), ("page", both), ("output", run.id)]
        answers = [post(board, f"runs/{route}", {"runs": ids}) for route, ids in asked]
        assert not any("error" in answer for answer in answers)
        (out / "board.txt").write_text(str([answers, hparams_rows(board)]))
    assert leaks_below(out) == {}
    assert leaks_to_others("tfruns") == {}

    copies = [*copy_run(ls_runs(), out / "store"), *copy_run_files(run, out / "files")]
    assert "lacks its private files: 'key.json'" in capfd.readouterr().err
    assert leaks_to_others(out) == {}
    for copy in copies:  # what the script wrote in private is kept, and is as private
        private = {"out/session": {"planted0written"}, "out/vault/key.svg": {"planted0vault"}}
        assert leaks_below(copy) == private
        assert yaml.safe_load((copy / "out/config.yaml").read_text())["db"]["user"] == "me"
        saved = pickle.loads(zipfile.ZipFile(copy / "out/model.pt").read("data.pkl"))
        assert (saved["data"], saved["password"].strip("*")) == ("cifar", "")


def test_a_masked_copy_takes_its_secrets_from_the_project_or_is_refused(capfd):
    source = "import sys\nprint(open(sys.argv[1]).read().upper())"
    script("lr: 0.1\napi_key: planted0first\n", "config.yaml")
    run = train(script(source), args=["config.yaml"])
    (copy,) = copy_run(run, "elsewhere")
    script("api_key: planted0second\nlr: 0.2\n", "config.yaml")
    rerun(copy)
    assert "LR: 0.1\nAPI_KEY: PLANTED0SECOND\n" in capfd.readouterr().out
    script("lr: 0.2\n", "config.yaml")
    assert "had the secret 'api_key' in config.yaml" in tfruns("rerun", copy).stderr


def test_no_script_finds_stars_in_the_files_of_a_masked_copy(monkeypatch):
    source = """
        import json, os, pickle
        from tfruns_py import run_dir
        if (state := run_dir() / "state.pkl").exists():
            print(pickle.loads(state.read_bytes()).upper())
        else:
            state.write_bytes(pickle.dumps(os.environ["HF_TOKEN"]))
            (run_dir() / "args.json").write_text(json.dumps({"hub_token": os.environ["HF_TOKEN"]}))
    """
    monkeypatch.setenv("HF_TOKEN", "planted0pickled")
    (copy,) = copy_run(train(script(source)), "elsewhere")
    monkeypatch.delenv("HF_TOKEN")
    for words in ["resume", copy], ["train", "--runs-dir", "elsewhere", "--into", copy, "train.py"]:
        assert "Set the environment variable HF_TOKEN" in tfruns(*words).stderr
    assert list(ls_runs(runs_dir="elsewhere")["status"]) == ["completed"]
    monkeypatch.setenv("HF_TOKEN", "planted0pickled")
    assert resume_run(copy).output == "PLANTED0PICKLED\n"
    assert leaks_to_others("elsewhere") == {}


def test_ordinary_settings_and_samples_are_no_secrets(monkeypatch):
    source = """
        import argparse, json, pickle, yaml
        parser = argparse.ArgumentParser()
        parser.add_argument("-p", "--pass", type=int), parser.add_argument("--config")
        parser.add_argument("--token", default="<|endoftext|>")
        print(vars(args := parser.parse_args()), config := yaml.safe_load(open(args.config)))
        print("validation loss 0.25")
        pickle.dump([args.token, config], open("model.pkl", "wb"))
        yaml.safe_dump({"acc_secret": 0.987654321}, open("scores.yaml", "w"))
        json.dump("connect(pass" + "word='example')", open("samples.jsonl", "w"))
    """
    config = {"loss_secret": 1.5, "n_secrets": 100, "user_token": "[INST]", "user_key": "userId"}
    script(
        yaml.safe_dump(config | {"session_key": "session_id", "text.token": "bpe"}), "config.yaml"
    )
    monkeypatch.setenv("DB_PASSWORD", "validation")
    args = ["-p", "2", "--config", "config.yaml"]
    run = train(script(source), args=args, tags=["token=bpe"])
    assert (run.command[2:], run.flags["pass"], run["tags"]) == (args, 2, ["token=bpe"])
    assert "*" not in f"{run.flags}{run.output}"
    (copy,) = copy_run(run, "elsewhere")
    for name in ("model.pkl", "scores.yaml", "samples.jsonl", "tfruns.d/source/config.yaml"):
        assert (copy / name).read_bytes() == (run.run_dir / name).read_bytes()


def test_a_secret_is_masked_in_labels_and_in_any_url(monkeypatch):
    monkeypatch.setenv("OUR_TOKEN", "planted0ours")
    flags = {"repo": "https://planted0cloningtokenofours@github.com/a/b"}
    flags["hook"] = "https://hooks.slack.com/services/T0/B0/planted0hook"
    with start_run(flags, name="with planted0ours", tags=["planted0ours"]) as run:
        pass
    tag_runs(run, add="with planted0ours", note="ran with api_key=planted0noted")
    assert (run["name"], run.flags["repo"]) == ("with ***", "https://***@github.com/a/b")
    assert leaks_below(Path("tfruns")) == {}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import sys\nname = sys.argv[1]\napi_key = sys.argv[2]", "cifar {}"),
        (
            """
            import click
            @click.command()
            @click.option("--fast", is_flag=True)
            @click.option("--lr")
            @click.argument("token")
            def main(**_): pass
            main()
            """,
            "--lr 3 --fast {}",
        ),
        ("import typer\ndef main(data: str, hf_token: str): pass\ntyper.run(main)", "cifar {}"),
        (
            """
            import argparse
            parser = argparse.ArgumentParser()
            for name in ("data", "api" + "_key"):
                parser.add_argument(name)
            parser.parse_args()
            """,
            "cifar {}",
        ),
    ],
)
def test_a_positional_secret_is_masked(source, words):
    run = train(script(source), args=words.format("tiny1").split())
    assert run.command[2:] == words.format("***").split()


def test_no_other_argument_is_taken_for_a_secret():
    source = """
        import argparse
        def connect(api_key): pass
        parser = argparse.ArgumentParser()
        commands = parser.add_subparsers()
        upload = commands.add_parser("upload")
        upload.add_argument("api_key")
        fit = commands.add_parser("fit")
        fit.add_argument("data")
        print(*vars(parser.parse_args()).values())
    """
    for words, saved in {
        "fit cifar100": "fit cifar100",
        "upload planted0sub": "upload ***",
    }.items():
        run = train(script(source), args=words.split())
        assert (run.command[2:], run.output.split()) == (saved.split(), saved.split()[1:])


def test_a_file_of_keys_gives_no_flag_and_teaches_its_secrets():
    source = """
        import json, sys
        json.load(open(sys.argv[1]))
        print(open(".env").read().partition("=")[2], end="")
    """
    Path(script('{"lr": 0.1, "account": "planted0account"}', "../key.json")).chmod(0o600)
    script("API_KEY=planted0dotenv\n", ".env")
    run = train(script(source), args=["../key.json"])
    assert (run.flags, run.output) == ({"lr": 0.1, "account": "***(key.json)"}, "***\n")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", 'login(api_key="{}", user="me")'),
        ("a.py", "PASSWORD: str = '{}'"),
        ("a.py", 'os.environ["HF_TOKEN"] = "{}"'),
        ("a.py", 'os.getenv("HF_TOKEN", "{}")'),
        ("a.py", 'add_argument(\n    "--api-key",\n    type=str,\n    default="{}",\n)'),
        ("a.sh", "export WANDB_API_KEY={}\npython train.py --hub-token {} --lr 3"),
        ("a.yaml", "db:\n  password: {}  # mine\n  url: mysql://me:{}@host\n"),
        ("a.ini", "[db]\npassword = {}\n"),
        ("a.py", 'login(token=args.token, password=read2("x")), print("password:", x, "!")'),
        ("a.py", 'token = "[CLS]"; name = {{"api_key": "MY_API_KEY"}}; f"password={{x}}"'),
        ("a.yaml", "api_key: ${{oc.env:KEY}}\npassword: null\npad_token: x\nsecret:\n  size: 3"),
        ("vocab.json", '{{"password": 20786, "token": 19204}}'),
    ],
)
def test_source_is_masked_only_where_it_has_a_secret(name, text, monkeypatch):
    monkeypatch.setattr("tfruns_py.common.secrets.learn", lambda *_: None)
    source = text.format(*["n0t-f0r-y0u"] * 2)
    assert with_masks(source, secrets_in(source, name)) == text.format("***", "***")


def test_a_short_password_falsifies_nothing(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "1")
    lines = (
        "test 1: loss 0.1\n{'token': 'hello', 'pass': 1}\npassword: required\nper token: 123.45ms\n"
    )
    with start_run({"password": "test", "split": "test", "layers": 1}) as run:
        print(lines + "Namespace(password='test') --password test")
    assert run.output == lines + "Namespace(password='***') --password ***\n"
    assert run.flags == {"password": "***", "split": "test", "layers": 1}


def test_a_secret_is_masked_at_the_cut_of_a_long_line_and_before_it_is_known():
    source = """
        import os, sys
        assert sys.argv[1:]
        print("planted0" + "late")
        print("x" * 99_995 + "planted0", end="", flush=True)
        saved = os.environ["TFRUNS_RUN_DIR"] + "/tfruns.d/output.txt"
        while not (os.path.exists(saved) and os.path.getsize(saved) > 999):
            pass
        print("long")
        os.environ["HF_TOKEN"] = "".join(["planted0", "late"])
    """
    run = train(script(source), args=["--api-key", "planted0long"], echo=False)
    assert run.output == "*" * 12 + "\n" + "x" * 99_995 + "***\n"


WAITS = """
    import argparse, os, shutil, signal, subprocess, sys
    parser = argparse.ArgumentParser()
    parser.add_argument("api_key")
    key = parser.parse_args().api_key
"""


def test_what_is_printed_after_the_run_has_ended_is_masked():
    os.mkfifo("go")
    later = "subprocess.Popen(['sh', '-c', f'cat go; echo {key} later'], start_new_session=True)"
    run = train(script(f"{WAITS}\n    {later}"), args=["planted0later"], echo=False)
    Path("go").write_text("")
    assert wait_for(lambda: run.output) == "*** later\n"


def test_a_run_whose_launcher_is_killed_is_masked_while_it_lasts_and_after(spawn):
    ending = """
    signal.signal(signal.SIGTERM, lambda *_: exit(f"{key} at last"))
    open("args.txt", "w").write(key)
    notes = open(os.environ["TFRUNS_RUN_DIR"] + "/notes.txt", "w")
    assert not os.stat(notes.name).st_mode & 0o044
    notes.write(key), notes.close()
    open(os.environ["TFRUNS_RUN_DIR"] + "/harmless.json", "w").write("{}")
    open(copied := os.environ["TFRUNS_RUN_DIR"] + "/copied.json", "w").close()
    assert os.stat(shutil.copy(copied, ".")).st_mode & 0o777 == 0o644
    print(key, "at first")
    signal.pause()
    """
    launcher = spawn(*TFRUNS, "train", script(WAITS + ending), "planted0killed")
    wait_for_text("args.txt")
    run = wait_for(lambda: (run := latest_run()).output and run)
    assert list(leaks_below(run.run_dir)) == ["notes.txt"]
    assert leaks_to_others("tfruns") == {}
    launcher.send_signal(signal.SIGKILL)
    wait_for(lambda: "at last" in run.output and (run.run_dir / "args.txt").exists())
    assert run.output == "*** at first\n*** at last\n"
    wait_for(lambda: run.run_dir / "harmless.json" in readable_by_others(run.run_dir))
    wait_for(lambda: leaks_to_others("tfruns") == {})


def test_a_store_is_no_more_readable_than_a_private_project(project):
    project.chmod(0o700)
    store = project.parent / "shared"
    run = train(script("open('model.txt', 'w').write('weights')"), runs_dir=store)
    tune("train.py", {}, runs_dir=store)
    names = {file.name for file in readable_by_others(store)}
    assert "run.json" in names
    assert names.isdisjoint(["train.py", "model.txt"])
    assert "weights" in view_run(run, to="run.html").html  # its owner may still send it


def test_what_an_earlier_release_stored_is_masked_on_pages_and_in_copies():
    meta = (
        make_run(
            {"api_key": "***"},
            script="train.py",
            command=["python", "train.py", "planted0argument"],
        )
        / "tfruns.d"
    )
    script("api_key: planted0stored\n", meta / "source/config.yaml")
    printed = "Namespace(hf_token='planted0printed')\nplanted0stored planted0printed\n"
    script(printed, meta / "output.txt")
    script(json.dumps({"password": "planted0kept"}), meta.parent / "args.json")
    shutil.copytree(meta.parent, "before")
    assert planted_in(view_run(run_info(meta.parent), to="run.html").html) == set()
    assert leaks_below(copy_run(meta.parent, "copies")[0]) == {}
    assert leaks_below(meta.parent) == leaks_below(Path("before"))  # reading changes nothing


def test_an_import_is_masked_and_is_no_more_readable_than_its_logs():
    for folder in ("logs/open", "logs/closed"):
        events = write_events(folder, [("loss", 0, 0.5)])
        script("lr: 0.1\napi_key: planted0imported\n", f"{folder}/hparams.yaml")
        text = text_pb("args", "|api_key|planted0imported|, hf_token=planted0logged")
        with events.open("ab") as file:
            RecordWriter(file).write(Event(summary=text).SerializeToString())
    Path("logs/closed").chmod(0o700)
    runs = import_runs("logs").set_index("name")
    assert leaks_to_others("tfruns") == {}
    assert {file.parts[1] for file in readable_by_others("tfruns") if len(file.parts) > 2} == {
        runs["id"]["logs/open"]
    }
    assert plugins_in(Path(runs["run_dir"]["logs/open"], "logs")) == {"scalars", "text"}
    assert run_info(runs["id"]["logs/open"]).problems == []
    assert len(import_runs("logs")) == 0


def test_a_queued_sweep_keeps_its_secrets_off_the_disk():
    os.mkfifo("../go")
    source = f"{WAITS}\n    print(key), open({str(Path('../go').resolve())!r}).read(), exit(key)"
    runs = tune(script(source), {}, args=["planted0queued"], queue=True)
    wait_for(lambda: run_info(runs).output)
    assert leaks_below(Path("tfruns")) == {}
    Path("../go").write_text("")
    wait_for(lambda: "failed" in (run_info(runs).run_dir / "tfruns.d/launcher.txt").read_text())
    assert leaks_to_others("tfruns") == {}
