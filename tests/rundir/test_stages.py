"""Only a resume rewinds a curve. Steps that go back for another reason begin a new stage."""

from pathlib import Path

from tests.rundir.writers import Writer
from tests.support import points, script
from tfruns_py import history, resume_run, train

STAGES = """
    import os, tfruns_py
    from tfruns_py.tracking import EventWriter
    stages = eval(os.environ["STAGES"])
    for value, steps in stages:
        writer = EventWriter(tfruns_py.run_dir() / "logs")
        for step in steps:
            writer.write("own", value, step)
            tfruns_py.log_metrics(shared=value, step=step)
"""


def test_a_resume_replaces_points_of_the_stage_that_it_resumes_and_of_no_other(monkeypatch):
    monkeypatch.setenv("STAGES", "(1, [0, 1, 2, 3]), (2, [0, 1, 2])")
    run = train(script(STAGES))
    first = [(step, 1) for step in range(4)]
    assert points(run, "own") == points(run, "shared") == [*first, (0, 2), (1, 2), (2, 2)]
    monkeypatch.setenv("STAGES", "(3, [2, 3]), (4, [0, 1])")
    run = resume_run(run)
    expected = [*first, (0, 2), (1, 2), (2, 3), (3, 3), (0, 4), (1, 4)]
    assert points(run, "own") == points(run, "shared") == expected
    assert (run["min(own)"], run["own"]) == (1, 4)


def test_in_plain_logs_the_names_of_the_files_show_that_one_process_wrote_them():
    for folder, names in {"stages": ["7.0", "7.1"], "resumed": ["7.0", "8.1"]}.items():
        for value, name in enumerate(names):
            writer = Writer(folder)
            writer.scalar("loss", value, 0)
            writer.path.rename(f"{writer.path}.{name}")
    assert [list(history(Path(name)).value) for name in ("stages", "resumed")] == [[0, 1], [1]]
