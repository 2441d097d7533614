"""Optuna's trials and TensorBoard's hyperparameters, each as a run of its own."""

import pytest

from tests.support import TFRUNS, script, wait_for
from tfruns_py import TfrunsError, history, ls_runs, rerun, run_info, train

pytestmark = pytest.mark.usefixtures("no_tensorflow")


def children(parent):
    table = ls_runs(f"prop_parent == '{parent.id}'")
    assert set(table.sweep) == {parent.id}
    return [run_info(run) for run in table.id[::-1]]


def test_each_optuna_trial_is_a_run_with_its_own_flags_curves_and_status():
    source = """
        import argparse, optuna
        from torch.utils.tensorboard import SummaryWriter
        parser = argparse.ArgumentParser()
        parser.add_argument("--epochs", default=2), parser.add_argument("--rate", default=0.0)
        args = parser.parse_args()
        shared = SummaryWriter("all")
        def objective(trial):
            args.rate = (depth := trial.suggest_int("depth", 0, 9)) / 10
            with SummaryWriter(f"runs/{trial.number}") as own:
                for step in range(args.epochs):
                    own.add_scalar("loss", depth + step, step)
                    shared.add_scalar("acc", depth, step)
                    trial.report(depth, step)
                own.add_hparams({"width": 8 * depth}, {"best": depth})
            open(f"{depth}.pt", "w").close()
            if depth == 2:
                raise optuna.TrialPruned
            return 1 / (3 - depth)
        study = optuna.create_study()
        for depth in (1, 2, 3):
            study.enqueue_trial({"depth": depth})
        study.optimize(objective, 3, catch=ZeroDivisionError)
        print(study.best_value)
    """
    parent = train(script(source))
    assert (parent.flags, parent.metrics, parent.evaluation) == ({"epochs": 2, "rate": 0}, {}, {})
    assert "0.5" in parent.output.splitlines()
    assert {"1.pt", "2.pt", "3.pt"} <= set(parent.provenance.files)
    runs = children(parent)
    for depth, run in enumerate(runs, start=1):
        assert run.flags == {"epochs": 2, "rate": depth / 10, "depth": depth, "width": 8 * depth}
        assert run.metrics == {"loss": depth + 1, "acc": depth, "value": depth, "best": depth}
    assert [run.status for run in runs] == ["completed", "pruned", "failed"]
    assert [run.evaluation for run in runs] == [{"value": 0.5}, {}, {}]
    assert runs[2]["error_message"].startswith("ZeroDivisionError")
    assert list(history(runs[0], "loss").value) == [1, 2]
    with pytest.raises(TfrunsError, match=f"made inside run {parent.id}"):
        rerun(runs[0])


def test_trials_in_threads_in_processes_and_in_a_batch():
    source = """
        import multiprocessing, optuna, threading, tfruns_py
        together = threading.Barrier(2)
        def objective(trial, wait=lambda: None):
            x = trial.suggest_float("x", 0, 1)
            wait()
            tfruns_py.log_metrics(y=x)
            return x
        def study(_):
            optuna.create_study().optimize(objective, 1)
        if __name__ == "__main__":
            optuna.create_study().optimize(lambda t: objective(t, together.wait), 2, n_jobs=2)
            with multiprocessing.get_context("spawn").Pool(2) as pool:
                pool.map(study, range(2))
            asking = optuna.create_study()
            for trial in [asking.ask(), asking.ask()]:
                asking.tell(trial, objective(trial))
    """
    runs = children(train(script(source)))
    assert [run["eval_value"] - run["x"] for run in runs] == [0] * 6
    assert [run.metrics for run in runs] == [{"y": run["x"]} for run in runs[:4]] + [{}, {}]


def test_a_trial_shows_while_it_runs_and_is_kept_when_the_script_is_killed(spawn):
    source = """
        import optuna, tfruns_py, time
        def objective(trial):
            tfruns_py.log_metrics(loss=trial.suggest_int("n", 5, 5))
            time.sleep(200 * trial.number)
            return 1
        optuna.create_study().optimize(objective, 2)
    """
    launcher = spawn(*TFRUNS, "train", script(source))
    wait_for(lambda: list(ls_runs().get("metric_loss", [])).count(5) == 2)
    assert list(ls_runs().status) == ["running", "completed", "running"]
    launcher.kill()
    wait_for(lambda: list(ls_runs().status) == ["killed", "completed", "killed"])
    wait_for(lambda: len(ls_runs("flag_n == 5")) == 2)  # once the watchdog is done


def test_add_hparams_with_other_values_begins_another_run():
    source = """
        import sys
        from tensorboardX import SummaryWriter
        shared = SummaryWriter("shared")
        for lr in map(int, sys.argv[2:]):
            writer = shared if sys.argv[1] == "shared" else SummaryWriter(f"runs/{lr}")
            if writer is not shared:
                writer.add_scalar("loss", lr, 0)
            writer.add_hparams({"lr": lr}, {"acc": lr / 4})
    """
    parent = train(script(source), args=["own", 1, 2, 3])
    assert (parent.flags, parent.metrics) == ({}, {})
    expected = [({"lr": lr}, {"loss": lr, "acc": lr / 4}) for lr in (1, 2, 3)]
    assert [(run.flags, run.metrics) for run in children(parent)] == expected
    parent = train("train.py", args=["shared", 1, 2])
    assert [run.metrics for run in children(parent)] == [{"acc": 0.25}, {"acc": 0.5}]
    alone = train("train.py", args=["shared", 1, 1])
    assert (alone.flags, alone.metrics, ls_runs().id[0]) == ({"lr": 1}, {"acc": 0.25}, alone.id)
    assert not (alone.run_dir / "tfruns.d" / "parts").exists()


def test_tensorflows_hparams_begin_a_run_that_lasts_until_the_next(monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    source = """
        import tensorflow as tf, tfruns_py
        from tensorboard.plugins.hparams import api as hp
        for units in (1, 2, 3):
            with tf.summary.create_file_writer(f"logs/run-{units}").as_default():
                hp.hparams({hp.HParam("units"): units})
                tfruns_py.log_eval(score=units)
                tf.summary.scalar("accuracy", units / 4, step=1)
    """
    parent = train(script(source))
    assert (parent.flags, parent.metrics, parent.evaluation) == ({}, {}, {})
    found = [(run["units"], run["eval_score"], run.metrics) for run in children(parent)]
    assert found == [(units, units, {"accuracy": units / 4}) for units in (1, 2, 3)]
