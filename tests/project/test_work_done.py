"""What `benchmarks/` times, held here by counting the work, which no slow machine can upset."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import make_run, python, script, tfruns, wait_for, write_events
from tfruns_py import history, ls_runs, stop_runs, train, tune
from tfruns_py.common import RunPaths
from tfruns_py.rundir import Launcher, load_record, save_record
from tfruns_py.rundir.curves import scans
from tfruns_py.store import folder

COUNTING = """
    from tfruns_py.tracking.capture import start
    handled, handle = [], start._handle
    start._handle = lambda run, *event: handled.append(event) or handle(run, *event)
"""


def test_the_hook_passes_over_installed_code_and_most_files_of_a_data_set(project, monkeypatch):
    for n in range(200):
        script("{}", f"data/{n}.json")
    source = f"""{COUNTING}
    import json, numpy, unittest.mock
    print(len(handled))
    for n in range(200):
        json.load(open(f"data/{{n}}.json"))
    print(len(handled))
    import own
    """
    script("", "our-packages/own.py")
    monkeypatch.setenv("PYTHONPATH", str(project / "our-packages"))
    run = train(script(source))
    imports, with_files = map(int, run.output.split())
    assert (imports < 30, with_files - imports < 30) == (True, True), run.output
    assert [each.path for each in run.inputs] == ["data"]
    assert "our-packages/own.py" in run.provenance.source


def test_a_script_that_is_itself_installed_still_has_its_source_saved(tmp_path, monkeypatch):
    packages = tmp_path / "lib" / "site-packages"
    script("LR = 0.1\nimport tool.net", str(packages / "tool/fit.py"))
    script("", str(packages / "tool/net.py"))
    monkeypatch.setenv("PYTHONPATH", str(packages))
    run = train(packages / "tool/fit.py", {"LR": 0.2})
    assert run.flags == {"LR": 0.2}
    assert sorted(Path(name).name for name in run.provenance.source) == ["fit.py", "net.py"]


def test_packages_inside_the_standard_librarys_folder_are_no_part_of_it():
    source = f"""{COUNTING}
    import os
    for folder in ("json", "site-packages"):
        handled.clear()
        name = os.path.join(os.path.dirname(os.__file__), folder, "tool.py")
        code = (lambda: compile("x = 1", "config.py", "exec")).__code__.replace(co_filename=name)
        eval(code)
        print([event for event, _ in handled])
    """
    assert train(script(source)).output.splitlines() == ["[]", "['compile']"]


@pytest.fixture
def looks(monkeypatch):
    looked, look_at = [], folder.look_at
    monkeypatch.setattr(folder, "look_at", lambda path: looked.append(path.name) or look_at(path))
    return looked


def test_queued_runs_are_looked_at_only_once_they_or_their_waiter_have_changed(looks):
    def statuses():
        looks.clear()
        return list(ls_runs(decreasing=False).status)

    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as waiter:
        queued = {"status": "queued", "waiter": list(Launcher.of(waiter.pid)), "sizes": None}
        first, second, _ = (RunPaths(make_run(end=None, **queued)) for _ in range(3))
        assert statuses() == statuses() == statuses() == ["queued"] * 3
        assert looks == []

        wait_for(lambda: time.time() > second.record.stat().st_ctime + 0.05)  # a tick of the disk
        log = Path("tfruns/.changes").read_bytes()
        save_record(first, replace(load_record(first), status="failed"))
        Path("tfruns/.changes").write_bytes(log)  # as when another machine's append undoes one
        assert (statuses(), looks) == (["failed", "queued", "queued"], [first.id])

        second.record.write_bytes(first.record.read_bytes())  # as `cp` does
        assert statuses() == ["failed", "failed", "queued"]
        waiter.kill()
    assert statuses() == ["failed", "failed", "killed"]


def test_runs_that_were_called_off_are_not_watched(looks):
    waiting = script("import time\nN = 0\ntime.sleep(60)")
    runs = tune(waiting, {"N": range(4)}, wait=False)
    stop_runs(runs)
    ls_runs(), looks.clear()
    assert set(ls_runs().status) == {"interrupted"}
    assert set(looks) <= {runs.id[0]}


def test_the_history_of_a_resumed_run_reads_each_byte_once(monkeypatch):
    write_events("logs", [("loss", step, 1.0) for step in range(6000)])
    write_events("logs", [("loss", step, 2.0) for step in range(5000, 7000)], purge_step=5000)
    read, catch_up = [], scans.Scan.catch_up

    def counted(scan, *arguments):
        before = scan.offset
        read.append(catch_up(scan, *arguments).offset - before)
        return scan

    monkeypatch.setattr(scans.Scan, "catch_up", counted)
    assert list(history("logs").value) == [1] * 5000 + [2] * 2000
    assert sum(read) == sum(map(os.path.getsize, Path("logs").iterdir()))


def test_a_listing_loads_none_of_what_works_things_out():
    make_run()
    loaded = python("-X", "importtime", "-m", "tfruns_py", "ls").stderr
    assert "tfruns_py.query.index_reader" in loaded
    assert [n for n in ("tfruns_py.tables", "tfruns_py.lineage", "numpy") if n in loaded] == []


def test_brief_runs_reach_the_index_with_no_word_of_building_it():
    first, second = (tfruns("train", "--format", "ids", script("pass")) for _ in range(2))
    # Within one second, the id of the later run may sort first.
    Path("tfruns", second.stdout.strip()).rename(f"tfruns/{first.stdout.strip()[:-4]}0000")
    listing = tfruns("ls", "--format", "ids")
    assert (first.returncode, second.returncode) == (0, 0)
    assert (len(listing.stdout.split()), listing.stderr) == (2, "")


def test_nor_is_there_such_a_word_while_the_first_run_lasts(capsys):
    make_run(status="running", end=None, sizes=None), make_run()
    assert (len(ls_runs()), capsys.readouterr().err) == (2, "")
