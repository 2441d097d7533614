"""`kill -9` at each step of `resume` and `into`. The short form takes a few, evenly spread."""

import shutil

import pytest

from tests.faults.campaign import IS_LONG, assert_index_is_as_rebuilt, let_store_come_to_rest
from tests.faults.steps import killed_at
from tests.resumable import TESTER, TRAINER, checkpoints, cut_power, hanging
from tests.support import points, script, wait_for, without_size
from tfruns_py import ls_runs, resume_run, run_info, train

pytestmark = pytest.mark.filterwarnings("ignore:.*(cut short|is damaged)")


@pytest.fixture
def each_step(project):
    """Yields after each kill of a call, which begins in the project as it is now."""

    def kills(*call, **options):
        saved = shutil.copytree(project, project.with_name("saved"), symlinks=True)
        steps = killed_at(0, *call, **options)
        for step in range(1, steps + 1) if IS_LONG else range(steps // 8, steps, steps // 4 | 1):
            let_store_come_to_rest()
            for entry in project.iterdir():
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            shutil.copytree(saved, project, symlinks=True, dirs_exist_ok=True)
            killed_at(step, *call, **options)
            yield step
        print(f"\n{call[0]} has {steps} steps")

    return kills


@pytest.mark.parametrize("where", ["in the project", "in a private copy"])
def test_resume(where, each_step, spawn):
    script(TRAINER)
    first = cut_power(hanging(spawn, "train", epoch=2))
    if where == "in a private copy":
        script("raise SystemExit('edited')")
    for step in each_step("resume_run", first.id):
        wait_for(lambda: ls_runs().status.item() in ("killed", "completed"))
        run = resume_run(first, echo=False)
        assert points(run, "weight") == [(epoch, 2 * epoch + 2) for epoch in range(5)], step
        assert (run["eval_weight"], checkpoints(run.run_dir)[-1]) == (10, "4.json"), step
        assert (run.output.count("from epoch 0"), run["start"]) == (1, first["start"]), step
        assert_index_is_as_rebuilt()


def test_into(each_step):
    script(TESTER, "test.py")
    run = train(script(TRAINER))
    before = without_size(run)
    added = {"eval_tested": 10, "eval_also": 1, "metric_noise": 0.25, "prop_split": "test"}
    for step in each_step("train", "test.py", into=run.id):
        assert len(ls_runs()) == 1, step
        assert without_size(run_info(run)) in (before, before | added), step
        assert_index_is_as_rebuilt()
        assert without_size(train("test.py", into=run, echo=False)) == before | added, step
        assert (run.run_dir / "predictions.txt").read_text() == "10", step
