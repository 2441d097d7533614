import json
import os
import shutil
from pathlib import Path

import pexpect
import pytest

from tests.support import TFRUNS, make_run, python, script, tfruns
from tfruns_py import FlagError, TfrunsError, TfrunsWarning, latest_run, rerun, train, tune

SEEDED = """
    import argparse, json, random, time
    import helper
    from tfruns_py import log_eval

    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=time.time_ns())
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--shift", type=float, default=0.0)
    parser.add_argument("--out", default="")
    args = parser.parse_args()
    random.seed(args.seed)
    value = helper.draw() * args.scale * json.load(open("config.json"))["factor"] + args.shift
    log_eval(value=value + len(open("data/x.csv").read()))
    open("model.pt", "w").write(str(value))
"""


@pytest.fixture
def first():
    script("from random import random as draw", "helper.py")
    script('{"factor": 2}', "config.json"), script("abc", "data/x.csv")
    return train(script(SEEDED), {"scale": 3, "out": "{run_dir}/x"}, args=["--shift", "1"])


def test_a_seeded_run_gives_the_same_after_its_source_is_edited_or_deleted(first):
    os.remove("train.py"), os.remove("model.pt")
    script("draw = float", "helper.py"), script('{"factor": 0}', "config.json")
    again = rerun(first)
    assert (again.evaluation, again["prop_parent"]) == (first.evaluation, first.id)
    assert again.flags == first.flags | {"out": f"{again.run_dir}/x"}
    assert (again.run_dir / "model.pt").read_text() == (first.run_dir / "model.pt").read_text()
    assert not Path("model.pt").exists()
    assert not Path("train.py").exists()

    assert tfruns("rerun", again.id[-4:], "--flag", "shift=2").returncode == 0
    assert latest_run()["eval_value"] == pytest.approx(first["eval_value"] + 1)


def test_a_run_of_a_sweep_is_rerun_after_the_project_has_moved(first, project, monkeypatch):
    table = tune("train.py", {"seed": [7]})
    monkeypatch.chdir(shutil.move(project, project.with_name("renamed")))
    assert rerun(table.id[0])["eval_value"] == table.eval_value[0]


def test_changed_packages_are_named(first):
    file = first.run_dir / "tfruns.d" / "environment.json"
    environment = json.loads(file.read_text())
    environment["packages"] |= {"pandas": "0.1", "left-pad": "1"}
    file.write_text(json.dumps(environment))
    with pytest.warns(TfrunsWarning, match=r"'pandas 0\.1 is \d.*', 'left-pad 1 is gone'"):
        rerun(first)


def test_secrets_are_asked_for_again():
    source = """
        from tfruns_py import flags
        print(*(value[::-1] for value in flags(api_key="", token="").values()))
    """
    first = train(script(source), {"api_key": "abc"}, args=["--token", "def"])
    with pytest.raises(FlagError, match="had the secret 'api_key'"):
        rerun(first)
    assert rerun(first, {"api_key": "ghi", "token": "jkl"}).output == "ihg lkj\n"

    session = pexpect.spawn(TFRUNS[0], [*TFRUNS[1:], "rerun", first.id], encoding="utf-8")
    for name, secret in {"api_key": "mno", "token": "pqr"}.items():
        session.expect(f"{name} for run")
        session.sendline(secret)
    session.expect("onm rqp")
    session.expect(pexpect.EOF)


def test_a_run_with_no_source_cannot_be_rerun():
    with pytest.raises(TfrunsError, match="no saved command"):
        rerun(make_run())


def test_a_block_is_not_rerun_as_its_whole_file():
    python(script("import tfruns_py\nwith tfruns_py.start_run(name='block'): pass"))
    with pytest.raises(TfrunsError, match="is a start_run block"):
        rerun("block")
