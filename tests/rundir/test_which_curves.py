"""The row, `history`, a page, a plot and the board all give a run the same curves."""

import html
import re
import shutil

from tests.boards import curve, label
from tests.support import DATA, board_data, make_run, script, wait_for, write_events
from tfruns_py import history, plot_runs, resume_run, run_info, tensorboard, train, view_run
from tfruns_py.common import RunPaths
from tfruns_py.query import read_run
from tfruns_py.rundir import which_curves as sources
from tfruns_py.tracking import Recorder, lent_list

LOGS = """
    import os, tfruns_py
    print("Epoch 1 printed 9\\nEpoch 2 printed 8")
    for name, step, value in eval(os.environ["POINTS"]):
        tfruns_py.log_metrics({name: value}, step=step)
"""
PRINTS = """
    import tfruns_py
    print("Epoch 1 loss 0.5\\nEpoch 2 loss 0.25\\nTest accuracy: 0.9")
    tfruns_py.log_eval(accuracy=0.8)
"""


def runs_of_each_kind(monkeypatch):
    """Each kind's run directory, and the values of each curve that it must have."""

    def logs(start, *points, **options):
        monkeypatch.setenv("POINTS", repr(points))
        return start(**options).run_dir

    script(LOGS)
    evaluated = logs(train, ("loss", 0, 2), ("loss", 1, 1))
    logs(train, ("loss", 0, 7), ("ood", 0, 3), ("ood", 1, 4), into=evaluated)
    logs(train, ("ood", 0, 5), ("ood", 1, 6), into=evaluated)
    yield evaluated, {"loss": [2, 1], "ood": [5, 6]}

    resumed = logs(train, ("loss", 0, 3), ("loss", 1, 9))
    logs(train, ("of_the_old_model", 0, 1), into=resumed)
    logs(resume_run, ("loss", 1, 2), ("loss", 2, 1), run=resumed)
    yield resumed, {"loss": [3, 2, 1]}

    yield train(script(PRINTS, "prints.py")).run_dir, {"loss": [0.5, 0.25]}

    outer = RunPaths(make_run(curves={"own": [1], "of_a_trial": [2]}, sizes=None))
    Recorder(outer).note("lent", {"of_a_trial": True})
    trials = write_events(outer.root / "logs" / "trial", [("in_a_trials_file", 0, 3)])
    outer.parts.mkdir()
    lent_list(outer).write_text(f"{trials.relative_to(outer.root)}\0")
    yield outer.root, {"own": [1]}

    original = min((DATA / "r_tfruns" / "runs").iterdir())
    from_r = shutil.copytree(original, outer.root.parent / f"{original.name}-from")
    (from_r / "tfruns.d" / "metrics.json").write_text('{"loss": [2, 1, "NA"]}')
    write_events(from_r / "logs", [("lr", 0, 0.5), ("loss", 0, 7)])
    yield from_r, {"loss": [2, 1], "lr": [0.5]}


def on_the_page(run):
    section = re.search("<h2>Curves.*?</section>", view_run(run, to="page.html").html, re.S)[0]
    found = re.findall(r"<figcaption>(\w+).*?last <b>(.*?)</b>", html.unescape(section), re.S)
    return {name: float(last) for name, last in found}


def on_the_board(board, run):
    tags = board_data(board.url, "plugin/scalars/tags")
    names = [name for name in tags if name.startswith(label(run))]
    own = [(name, tag) for name in names for tag in tags[name] if not tag.startswith("system")]
    return {tag: curve(board, name, tag) for name, tag in own}


def test_every_reader_gives_each_kind_of_run_the_same_curves(monkeypatch):
    kinds = dict(runs_of_each_kind(monkeypatch))
    for run, expected in kinds.items():
        lasts = {name: values[-1] for name, values in expected.items()}
        assert run_info(run).metrics == on_the_page(run) == lasts
        assert history(run).groupby("name").value.agg(list).to_dict() == expected
    panels = plot_runs(list(kinds), list(set().union(*kinds.values()))).axes
    assert {
        panel.get_ylabel(): [list(line.get_ydata()) for line in panel.lines] for panel in panels
    } == {
        name: [own[name] for own in kinds.values() if name in own]
        for name in set().union(*kinds.values())
    }
    with tensorboard(list(kinds)) as board:
        wait_for(lambda: {run: on_the_board(board, run) for run in kinds} == kinds)


def test_a_point_logged_while_a_run_is_read_comes_with_what_was_noted_before_it(monkeypatch):
    run, read = make_run(sizes=None), sources.read_outlines
    recorder = Recorder(RunPaths(run))
    recorder.scalar("own", 1, None)

    def log_and_read(*arguments):
        recorder.note_flags({"lr": 1})
        recorder.note("lent", {"of_a_trial": True})
        recorder.scalar("of_a_trial", 2, None)
        recorder.close()
        return read(*arguments)

    monkeypatch.setattr(sources, "read_outlines", log_and_read)
    found = read_run(run)
    assert (found.flags, found.metrics) == ({"lr": 1}, {"own": 1})
