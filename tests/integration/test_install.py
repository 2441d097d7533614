"""The package as users get it: outside the checkout, in a new environment."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT, command, interpreter, script

TRAINING = """
    from tfruns_py import flags, log_eval, log_metrics
    quality = flags(quality=0.5).quality
    log_metrics(loss=1 - quality)
    log_eval(acc=quality)
"""
MAIN_JOB = """
    import json, urllib.request
    import tfruns_py as runs
    from tfruns_py.columns import eval_acc

    assert "site-packages" in runs.__file__
    good = runs.train("train.py", {"quality": 0.99})
    with runs.tensorboard([*runs.ls_runs(eval_acc > 0.98).run_dir]) as board:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        [shown] = json.load(direct.open(board.url + "data/runs"))
    assert good.id[-4:] in shown
    assert len(runs.export_runs(runs.ls_runs(), "runs.csv").read_text().splitlines()) == 3
"""


def succeed(*words):
    result = command(*words, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, which so is tested too."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.xdist_group("wheel")
def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    sources = succeed("git", "-C", ROOT, "ls-files", "tfruns_py", "migrations").stdout.split()
    expected = {name.replace("migrations/", "tfruns_py/_migrations/") for name in sources}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert "tfruns_py/py.typed" in expected


@pytest.mark.timeout(900)
@pytest.mark.xdist_group("wheel")
@pytest.mark.parametrize(("version", "source"), [("3.11", "git"), ("3.14", "a wheel")])
def test_the_main_job_after_installing(version, source, request):
    succeed(interpreter(version), "-m", "venv", "../venv")
    programs = Path("../venv/bin").absolute()
    package = f"git+{ROOT.as_uri()}" if source == "git" else request.getfixturevalue("wheel")
    succeed(programs / "pip", "install", package)
    succeed(programs / "tfruns", "train", script(TRAINING), "--quality", "0.7")
    succeed(programs / "python", script(MAIN_JOB, "job.py"))
    listing = succeed(programs / "tfruns", "ls", "eval_acc < 0.98").stdout
    assert "0.7" in listing
    assert "0.99" not in listing
    refusal = command(programs / "tfruns", "export", "runs.parquet")
    assert "pip install pyarrow" in refusal.stderr
