import time

from tests.resumable import TESTER, TRAINER, cut_power, hanging
from tests.support import script, wait_for
from tfruns_py import latest_run, run_info, train, view_run
from tfruns_py.common import RunPaths
from tfruns_py.report.terminal import describe_run
from tfruns_py.text import span


def test_a_killed_run_lasted_at_least_until_its_last_heartbeat_and_those_come_early(spawn):
    script(TRAINER)
    launcher = hanging(spawn, "train")
    run, quiet_since = latest_run(), time.time()
    beat = RunPaths(run.run_dir).heartbeat
    wait_for(lambda: beat.exists() and float(beat.read_text()) > quiet_since, seconds=20)
    run = cut_power(launcher)
    assert run["end"].timestamp() > quiet_since
    duration = f"at least {span(run['duration'])}"
    assert duration in view_run(run, to="a.html").html
    assert duration in str(describe_run(run, 80))


def test_a_childs_source_is_not_its_parents_checkpoint():
    parent = train(script(TRAINER))
    script("{}", "settings.json")
    child = train(script(f"\n    open('settings.json'){TESTER}", "test.py"), parent=parent)
    assert child["eval_tested"] == 10
    assert sorted(run_info(child).provenance.source) == ["settings.json", "test.py"]
