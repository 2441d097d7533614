"""Whatever is wrong with the store, training ends as it would have."""

import json
import os
import shlex
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import TFRUNS, command, ids, make_run, script
from tfruns_py import TfrunsWarning, clean_runs, history, latest_run, ls_runs

DATABASE = Path("tfruns/runs.db")
TRAINING = """
import os, sys
from tfruns_py import flags, log_eval, log_metrics

then = flags(then="").then
for step in range(3000):
    if step == 100 and then:
        os.system("cat /dev/zero > tfruns/ballast 2> /dev/null")
    if step == 2000 and then == "fill and free":
        os.remove("tfruns/ballast")
    log_metrics(loss=step)
    log_eval(last=step)
    print("step", step)
sys.exit(3)
"""
OUTPUT = "".join(f"step {step}\n" for step in range(3000))
# Root may read and write anywhere, unless it gives up those rights.
RIGHTS = "-dac_override,-dac_read_search"
PLAIN = ["setpriv", f"--bounding-set={RIGHTS}", f"--inh-caps={RIGHTS}"]
USER = [*(PLAIN if os.geteuid() == 0 else []), *TFRUNS]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it mounts a file system")


@pytest.fixture(autouse=True)
def training():
    script(TRAINING)


def warnings_of(result):
    assert (result.returncode, result.stdout) == (3, OUTPUT)
    return [line for line in result.stderr.splitlines() if not line.startswith("tfruns: Run 2")]


def warnings_of_a_run_that_is_indexed():
    """A brief run would leave the index to the next query."""
    launcher = """if True:
        from tfruns_py.cli.app import main
        from tfruns_py.launch import watch
        watch._BRIEF_SECONDS = 0
        main()
    """
    return warnings_of(command(sys.executable, "-c", launcher, "train", "train.py"))


def on_a_small_disk(*flags, first="true"):
    """The store is a file system of 1 MB, which only this command sees. `after` is a copy of it."""
    Path("tfruns").mkdir()
    train = shlex.join([*TFRUNS, "train", "train.py", *flags])
    steps = f"mount -t tmpfs -o size=1m none tfruns || exit; {first}; {train}"
    return command(
        "unshare", "-rm", "sh", "-c", f"{steps}; code=$?; cp -r tfruns after; exit $code"
    )


@on_linux
@pytest.mark.filterwarnings("ignore:.*(cut short|is damaged)")
@pytest.mark.parametrize("then", ["fill", "fill and free"])
def test_a_disk_that_fills(then):
    result = on_a_small_disk("--then", then)
    [warning] = warnings_of(result)
    assert "No space left" in warning
    assert result.stderr.count("\n") == 3
    for index in Path("after").glob("runs.db*"):
        index.unlink()
    with pytest.warns(TfrunsWarning) as said:
        run = latest_run(runs_dir="after")
    assert "A write failed" in str(said[0].message)
    assert (run.status, run.exit_code) == ("failed", 3)
    assert set(history(run).value) >= {*range(100), *(range(2000, 3000) if "free" in then else ())}


@on_linux
def test_a_disk_that_is_full_from_the_start_is_refused_before_training():
    result = on_a_small_disk(first="cat /dev/zero > tfruns/ballast 2> /dev/null")
    assert (result.returncode, result.stdout) == (1, "")
    assert "(No space left on device), so the run was not started" in result.stderr
    assert list(Path("after").glob("2*")) == []


@on_linux
def test_a_run_that_leaves_the_queue_to_a_full_disk_is_not_started_and_says_so(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script("import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)", "ahead.py")
    ended = """
        import pathlib, time, tfruns_py.query as query
        while (run := query.read_run(*pathlib.Path.cwd().glob("tfruns/2*"))).status == "queued":
            time.sleep(0.02)
        print(run.status, run.metrics.get("loss"), run["error_message"])
    """
    script(ended, "ended.py"), Path("tfruns").mkdir()
    command_line = shlex.join(TFRUNS)
    steps = f"""mount -t tmpfs -o size=1m none tfruns || exit
        {command_line} train --queue --runs-dir other ahead.py
        {command_line} train --queue train.py
        cat /dev/zero > tfruns/ballast
        touch go
        {shlex.quote(sys.executable)} ended.py"""
    result = command("unshare", "-rm", "sh", "-c", steps)
    assert "killed None The process that waited for its turn is gone" in result.stdout


def test_a_read_only_store_takes_no_run_and_can_be_queried():
    run_dir = make_run()
    Path("tfruns").chmod(0o555)
    listing, result = command(*USER, "ls", "--format", "json"), command(*USER, "train", "train.py")
    Path("tfruns").chmod(0o755)
    assert [run["id"] for run in json.loads(listing.stdout)] == [run_dir.name]
    assert not DATABASE.exists()
    assert (result.returncode, result.stdout, "Cannot write to" in result.stderr) == (1, "", True)


def test_folders_that_may_not_be_read():
    closed, half, _ = make_run(), make_run(), make_run()
    Path("tfruns/lost+found").mkdir(0)
    closed.chmod(0), (half / "tfruns.d/journal.0.jsonl").chmod(0)
    result = command(*USER, "ls", "--format", "json")
    assert [run["status"] for run in json.loads(result.stdout)] == [*["completed"] * 2, "unknown"]
    assert result.stderr.count("Permission denied") == 2


def test_a_purge_that_leaves_files_does_not_claim_to_have_deleted_them():
    (folder := make_run() / "data").mkdir()
    (folder / "model.pt").touch()
    folder.chmod(0o555)
    clean_runs(ls_runs())
    result = command(*USER, "purge", "--yes")
    assert ("could not be deleted" in result.stderr, "Deleted" in result.stderr) == (True, False)


def test_an_export_writes_a_file_only_if_the_shell_could():
    make_run()
    Path("shared").mkdir()
    for name, mode in (("kept.csv", 0o444), ("shared/runs.csv", 0o644)):
        Path(name).touch(mode)
    Path("shared").chmod(0o555)
    assert "Permission denied" in command(*USER, "export", "kept.csv").stderr
    assert command(*USER, "export", "shared/runs.csv").returncode == 0
    assert (Path("kept.csv").read_text(), Path("shared/runs.csv").read_text()[:3]) == ("", "id,")


def test_a_locked_database():
    make_run()
    ls_runs()
    with closing(sqlite3.connect(DATABASE, isolation_level=None)) as lock:
        lock.execute("begin exclusive")
        [warning] = warnings_of_a_run_that_is_indexed()
    assert "saved, but not yet indexed" in warning
    assert ("try again" in warning, "delete" in warning) == (True, False)
    assert (len(ls_runs()), latest_run()["eval_last"]) == (2, 2999)


@pytest.mark.parametrize("content", [None, b"garbled" * 1000], ids=["deleted", "garbled"])
def test_a_lost_database(content, capsys):
    earlier = make_run()
    ls_runs()
    DATABASE.write_bytes(content) if content else DATABASE.unlink()
    capsys.readouterr()
    said = warnings_of_a_run_that_is_indexed()
    assert ["is damaged" in line for line in said] == [True] * bool(content)
    assert ids(ls_runs())[1:] == [earlier.name]
    assert "Building the index" in capsys.readouterr().err
