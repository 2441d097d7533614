"""Scripts that log to Weights & Biases or MLflow."""

import pytest

from tests.support import points, python, script, tfruns
from tfruns_py import history, ls_runs, run_info, train

pytestmark = pytest.mark.usefixtures("mlflow_in_a_folder")


def parts_of(run):
    parts = [run_info(run_id) for run_id in ls_runs().id if run_id != run.id]
    assert {part["prop_parent"] for part in parts} == {run.id}
    return {part.name: part for part in parts}


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_wandb_gives_curves_flags_and_results(mode, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", mode)
    source = """
        import argparse, numpy, wandb
        run = wandb.init(config={"lr": 0.1, "net": {"depth": 2}, "api_key": "hidden"})
        wandb.config.update(argparse.Namespace(seed=3))
        wandb.config.size = 8
        wandb.define_metric("val/*", step_metric="epoch")
        for epoch in (10, 20):
            wandb.log({"val/acc": epoch / 100, "note": "0.5", "all": numpy.ones(3)}, commit=False)
            run.log({"epoch": epoch, "loss": numpy.float32(1 / epoch), "time": {"data": 2}})
        wandb.log({"loss": 0.01}, step=7)
        wandb.log({"late": 1, "table": wandb.Table(["a"], [[1]])}, 7)
        wandb.summary["best_acc"] = 0.25
        run.summary.update({"test": {"f1": 0.5}, "verdict": "fine"})
        print(dict(wandb.config), run.summary["best_acc"])
    """
    run = train(script(source))
    assert python("train.py").stdout.splitlines()[0].replace("hidden", "***") in run.output
    assert "tfruns:" not in run.output
    assert list(ls_runs().id) == [run.id]
    assert run.flags == {"lr": 0.1, "net.depth": 2, "api_key": "***", "seed": 3, "size": 8}
    assert run.metrics == {"val/acc": 0.2, "loss": 0.01, "time.data": 2, "late": 1}
    assert run.evaluation == {"best_acc": 0.25, "test.f1": 0.5}
    assert points(run, "loss") == [(0, 0.1), (1, 0.05), (7, 0.01)]
    assert (points(run, "val/acc"), points(run, "late")) == ([(10, 0.1), (20, 0.2)], [(7, 1)])


def test_mlflow_gives_curves_and_flags_by_its_functions_and_its_client():
    source = """
        import mlflow
        from mlflow.entities import Metric, Param
        mlflow.log_param("lr", 0.1)
        mlflow.log_params({"version": "2", "sizes": [4, 8]})
        for step in (0, 5):
            mlflow.log_metric("loss", 1 - step / 10, step=step)
            mlflow.log_metrics({"acc": step / 10})
        client, run_id = mlflow.MlflowClient(), mlflow.active_run().info.run_id
        client.log_metric(run_id, "f1", 0.5, step=3)
        client.log_batch(run_id, [Metric("f1", 0.75, 0, 4)], [Param("depth", "3")])
        data = client.get_run(run_id).data
        print(sorted(data.params.items()), sorted(data.metrics.items()))
    """
    run = train(script(source))
    assert python("train.py").stdout.splitlines()[0] in run.output
    assert list(ls_runs().id) == [run.id]
    assert run.flags == {"lr": 0.1, "version": "2", "sizes": [4, 8], "depth": 3}
    assert (points(run, "loss"), points(run, "acc")) == ([(0, 1), (5, 0.5)], [(0, 0), (1, 0.5)])
    assert points(run, "f1") == [(3, 0.5), (4, 0.75)]
    assert train("train.py", capture=["flags"]).metrics == {}


def test_a_number_that_goes_to_tensorboard_and_both_trackers_is_one_curve():
    source = """
        import mlflow, tensorboardX, wandb
        wandb.init(mode="disabled")
        writer = tensorboardX.SummaryWriter()
        for step in (10, 20, 30):
            wandb.log({"loss": 1 / step, "val_acc": step / 70})
            writer.add_scalar("Loss/train", 1 / step, step)
            mlflow.log_metrics({"train_loss": 1 / step, "val_acc": step / 70}, step)
    """
    run = train(script(source))
    assert list(ls_runs().id) == [run.id]
    assert set(run.metrics) == {"Loss/train", "val_acc"}
    assert len(history(run)) == 6


@pytest.mark.parametrize(
    "pool", ["ThreadPoolExecutor(2)", "ProcessPoolExecutor(2, get_context('spawn'))"]
)
def test_each_of_several_tracked_runs_is_a_run_in_threads_and_workers(pool):
    source = f"""
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        from multiprocessing import get_context
        import mlflow, wandb
        together = {{"reinit": "create_new"}} if {"Thread" in pool} else {{}}
        def with_wandb(n):
            with wandb.init(name=f"w{{n}}", config={{"n": n}}, **together) as run:
                run.log({{"score": n}})
                run.summary["best"] = 6 / n
        def with_mlflow(n):
            with mlflow.start_run(run_name=f"m{{n}}"):
                mlflow.log_param("n", n)
                mlflow.log_metric("score", n)
                6 / n
        if __name__ == "__main__":
            mlflow.set_experiment("trials")
            with {pool} as pool:
                for trial in (with_wandb, with_mlflow):
                    for job in [pool.submit(trial, n) for n in range(3)]:
                        job.exception()
    """
    run = train(script(source))
    parts = parts_of(run)
    assert (run.metrics, run.evaluation, len(parts)) == ({}, {}, 6)
    for name, part in parts.items():
        n = int(name[1])
        assert (part.flags, points(part, "score")) == ({"n": n}, [(0, n)])
        assert part.status == ("completed" if n else "failed")
    assert (parts["w2"]["eval_best"], parts["m0"]["error_message"][:4]) == (3, "Zero")


def test_nested_mlflow_runs_are_runs_and_one_left_open_ends_as_the_script_does():
    source = """
        import mlflow
        mlflow.start_run()
        with mlflow.start_run(run_name="first", nested=True):
            mlflow.log_metric("score", 1)
        mlflow.log_metric("best", 1)
        mlflow.start_run(run_name="second", nested=True)
        mlflow.log_metric("score", 2)
        open("metrics.json", "w").write('{"score": 2}')
        raise SystemExit(3)
    """
    assert tfruns("train", script(source)).returncode == 3
    [run] = [run for run in map(run_info, ls_runs().id) if "parent" not in run.properties]
    found = {name: (part.status, part.metrics) for name, part in parts_of(run).items()}
    assert found == {"first": ("completed", {"score": 1}), "second": ("failed", {"score": 2})}
    assert (run.metrics, run.evaluation) == ({"best": 1}, {})
