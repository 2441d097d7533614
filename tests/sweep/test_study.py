"""The choosing and the pruning, on runs that are written directly."""

import math
import pickle
import statistics

import pytest

from tests.support import make_run
from tfruns_py import (
    QueryError,
    TfrunsError,
    float_range,
    int_range,
    ls_runs,
    set_better,
    start_run,
)
from tfruns_py.columns import loss, val_loss
from tfruns_py.common import RunPaths
from tfruns_py.launch import Options, Placement, make_job
from tfruns_py.query import read_run
from tfruns_py.rundir import take_stop_request
from tfruns_py.sweep import SweepOptions, plan_sweep
from tfruns_py.sweep.study import StudiedFlags

X = {"x": float_range(0, 10)}


def plan(flags=X, slurm=None, trials=40, **choice):
    job = make_job(Options(["true"]))
    made = plan_sweep(job, [flags], SweepOptions(trials=trials, **choice), Placement(slurm=slurm))
    return pickle.loads(pickle.dumps(made))


def searched(source, run_of):
    """The flags of each trial."""
    tried = []
    while trial := source.ask():
        tried.append(trial.flags)
        source.tell(trial, read_run(run_of(**trial.flags)))
    return tried


@pytest.mark.parametrize(
    "goal", [{"minimize": "min(val_loss) - loss"}, {"maximize": loss - val_loss.mean(last=1)}]
)
def test_it_closes_in_on_the_best_of_an_expression(goal):
    source = StudiedFlags(plan(**goal).search)
    tried = searched(source, lambda x: make_run(curves={"val_loss": [abs(x - 3)], "loss": [1]}))
    errors = [abs(flags["x"] - 3) for flags in tried]
    assert (len(errors), statistics.median(errors[-20:]) < 1.6) == (40, True)  # by chance, 2.5
    assert abs(float(source.standing.rpartition("=")[2])) == pytest.approx(1 - min(errors), 1e-3)


@pytest.mark.parametrize(
    "bad",
    [{"status": "failed"}, {"evaluation": {"y": math.nan}}, {"evaluation": {"y": math.inf}}, {}],
)
def test_it_goes_on_after_runs_with_no_result_and_steers_away_from_them(bad):
    source = StudiedFlags(plan(maximize="eval_y", seed=1).search)
    tried = searched(source, lambda x: make_run(**({"evaluation": {"y": -x}} if x < 5 else bad)))
    assert (len(tried), sum(flags["x"] >= 5 for flags in tried[-20:]) < 6) == (40, True)
    assert float(source.standing.rpartition("=")[2]) <= 0


def test_optuna_repeats_no_combination():
    source = StudiedFlags(plan({"n": int_range(1, 6), "m": ["a", [1]]}, maximize="eval_y").search)
    tried = searched(source, lambda n, m: make_run(evaluation={"y": n}))
    assert len(tried) == len(set(map(str, tried))) == 12


def test_a_grid_with_an_objective_is_run_whole_and_in_order():
    source = StudiedFlags(plan({"n": range(12)}, trials=None, minimize="eval_y").search)
    tried = searched(source, lambda n: make_run(evaluation={"y": n}))
    assert tried == [{"n": n} for n in range(12)]


@pytest.mark.parametrize("goal", [{"maximize": "eval_yy"}, {"prune": "max(eval_y)"}])
def test_a_name_that_three_runs_lack_ends_the_search(goal, capsys):
    source = StudiedFlags(plan(**goal).search)
    assert len(searched(source, lambda x: make_run(evaluation={"y": x}))) == 3
    assert capsys.readouterr().err.count("No run has the") == 1


@pytest.mark.parametrize(
    ("completed", "curve", "is_pruned"),
    [
        (3, [9, 9, 9], True),
        (3, [math.nan] * 4, True),
        (3, [9] * 29, True),
        (2, [9, 9, 9], False),  # too few to compare with
        (3, [9, 9], False),  # warming up
        (3, [9] * 30, False),  # trained already
        (3, [9, 0, 9], False),  # its best counts
        (3, [2, 2, 2], False),  # level with the median
        (3, [], False),
    ],
)
def test_which_runs_are_pruned(completed, curve, is_pruned):
    source = StudiedFlags(plan(maximize="eval_acc", prune="val_loss").search)
    for level in range(1, completed + 1):
        done = make_run(curves={"val_loss": [level] * 30}, evaluation={"acc": 1})
        source.tell(source.ask(), read_run(done))
    live = make_run(curves={"val_loss": curve})
    source.watch(source.ask(), live)
    request = take_stop_request(RunPaths(live))
    assert (request and request.status) == ("pruned" if is_pruned else None)


@pytest.mark.parametrize(
    ("goal", "sign"),
    [
        ({"maximize": "eval_acc", "prune": val_loss}, -1),
        ({"minimize": "eval_loss", "prune": "Acc/val"}, 1),
        ({"maximize": "eval_score", "prune": "score"}, 1),
        ({"maximize": "max(loss)", "prune": "loss"}, 1),
        ({"maximize": "eval_acc", "prune": "min(gap)"}, -1),
        ({"minimize": "eval_loss", "prune": "gap desc"}, 1),
        ({"maximize": "max(acc@1)", "prune": "max(`acc (top)`)"}, 1),
        ({"prune": "energy"}, -1),
    ],
)
def test_which_way_is_better_for_the_curve(goal, sign):
    make_run(curves={"energy": [1]})
    set_better(lower="energy")
    assert plan(**goal).search.curve.sign == sign


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({"maximize": "a", "minimize": "b"}, "not both"),
        ({"maximize": "a, b"}, "takes one"),
        ({"maximize": ""}, "takes one"),
        ({"maximize": "a desc"}, "leave out asc and desc"),
        ({"maximize": "max(val_acc"}, "xpected"),
        ({"maximize": "eval_acc > 0.9"}, "xpected"),
        ({"prune": True}, "takes one"),
        ({"prune": "val_loss - loss"}, "one curve"),
        ({"prune": "score"}, "higher or a lower"),
        ({"maximize": "-eval_score", "prune": "score"}, "higher or a lower"),
    ],
)
def test_an_unclear_goal_is_refused(goal, message):
    with pytest.raises(QueryError, match=message):
        plan(**goal)


def test_on_slurm_a_search_waits_and_goes_a_few_at_a_time():
    plans = plan(slurm={}, maximize="a"), plan(slurm={"wait": False})
    assert [each.placement.workers for each in plans] == [4, None]
    with pytest.raises(TfrunsError, match="detach it in place of wait=false"):
        plan(slurm={"wait": False}, maximize="a")


def test_inside_a_tracked_run_the_study_makes_no_runs_of_its_own():
    with start_run():
        StudiedFlags(plan(maximize="eval_y").search).ask()
    assert len(ls_runs()) == 1
