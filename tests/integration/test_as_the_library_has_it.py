"""What a run shows is what W&B kept in its own record, and what PyTorch trained with."""

import pytest

from tests.support import given_properties, points, python, script
from tfruns_py import import_runs, ls_runs, run_info, tag_runs, train

pytestmark = pytest.mark.usefixtures("no_tensorflow", "mlflow_in_a_folder")


def all_of(run):
    curves = {name: points(run, name) for name in run.metrics}
    facts = {name: run.properties.get(name) for name in ("notes", "group", "project")}
    return curves, run.flags, run.evaluation, run.name, run["tags"], facts


def test_a_tracked_run_has_what_wandb_kept(monkeypatch):
    source = """
        import wandb
        run = wandb.init(
            name="first", tags=["a", "b"], notes="A note", group="g", project="p",
            config={"opt": {"lr": 1, "decay": 2}, "net": {"depth": 3}},
        )
        for step, value in [(1, 9), (1, 8), (1, 7), (2, 6), (2, 5)]:
            wandb.log({"often": value}, step=step)
        wandb.log({"loss": 1}, step=5)
        wandb.log({"loss": 2, "back": 2}, step=3)
        wandb.log({"acc": 3})
        wandb.log({"loss": 4}, step=5)
        wandb.log({"loss": 5}, step=6, commit=True)
        wandb.log({"loss": 6}, step=6)
        wandb.log({"acc": 7}, commit=False)
        wandb.log({}, step=12), wandb.log({})
        wandb.log({"loss": 8})
        wandb.config.update({"opt": {"lr": 4}, "net": "mlp"}, allow_val_change=True)
        run.summary["test"] = {"f1": 1, "auc": 2}
        run.summary["test"] = {"f1": 3, "acc": 4}
        run.summary["test"]["acc"] = 5
        run.summary["gone"] = 6
        del run.summary["gone"]
        run.finish()
    """
    run = train(script(source))
    assert "tfruns:" not in run.output
    assert all_of(run) == all_of(run_info(import_runs("wandb").id.item()))
    assert all_of(run) == (
        {"loss": [(5, 1), (6, 5), (13, 8)], "acc": [(5, 3), (7, 7)], "often": [(1, 7), (2, 5)]},
        {"opt.lr": 4, "net": "mlp"},
        {"test.f1": 3, "test.acc": 5},
        "first",
        ["a", "b"],
        {"notes": "A note", "group": "g", "project": "p"},
    )
    monkeypatch.setenv("WANDB_MODE", "disabled")
    disabled = train("train.py", name="ours", tags=["c"])
    assert all_of(disabled) == (*all_of(run)[:3], "ours", ["c", "a", "b"], all_of(run)[5])
    assert disabled.output.count("wandb.log got step 3 after 5") == 1
    assert tag_runs(run, remove="a") == [run.id]
    assert run_info(run.id)["tags"] == ["b"]


def test_wandb_takes_no_step_while_it_syncs_tensorboard():
    source = """
        import tensorboardX, wandb
        with wandb.init(sync_tensorboard=True) as run:
            for step in (10, 20, 5):
                run.log({"own": step}, step=step)
            with tensorboardX.SummaryWriter("runs/a") as writer:
                for step in (10, 20):
                    writer.add_scalar("loss", 1 / step, step)
            run.name = "later"
    """
    run, own = train(script(source), capture={"logs": False}), [(0, 10), (1, 20), (2, 5)]
    assert (all_of(run)[0], run.name) == ({"own": own}, "later")
    for folder, store in (("wandb", "alone"), (".", "together")):
        imported = run_info(import_runs(folder, runs_dir=store).run_dir.item())
        assert all_of(imported)[0] == {"own": own, "loss": [(10, 0.1), (20, 0.05)]}


def test_mlflows_name_and_tags_are_the_runs():
    source = """
        import mlflow
        mlflow.start_run(run_name="first", tags={"team": "a"})
        mlflow.set_tag("api_key", "hunter2"), mlflow.set_tags({"size": 3})
    """
    run = train(script(source))
    assert (run.name, given_properties(run)) == (
        "first",
        {"team": "a", "api_key": "***", "size": "3"},
    )


def test_pytorchs_optimizers_are_properties_that_are_never_false():
    source = """
        import torch, tfruns_py
        from torch.optim import SGD, Adam, lr_scheduler
        a, b = (torch.nn.Parameter(torch.ones(1)) for _ in "ab")
        def overridden():
            optimizer = Adam([a])
            optimizer.param_groups[0]["lr"] = 0.5
            return [optimizer]
        def told():
            tfruns_py.log_properties(optimizer="mine")
            return [SGD([a], 0.1)]
        cases = {
            "plain": lambda: [SGD([a], {"lr": 0.25}.get("lr", 0.1))],
            "no step": lambda: [SGD([a], 0.1)][:0],
            "chosen": lambda: [Adam([a]), SGD([a], 0.1)][:1],
            "scheduled": lambda: [lr_scheduler.LinearLR(SGD([a], torch.tensor(0.5))).optimizer],
            "groups": lambda: [SGD([{"params": [a]}, {"params": [b], "lr": 0.01}], 0.1)],
            "two": lambda: [SGD([a], 0.1), Adam([b], 0.1)],
            "many": lambda: [SGD([a], n) for n in range(20)],
            "overridden": overridden,
            "told": told,
        }
        for name, make in cases.items():
            with tfruns_py.start_run(name=name):
                for optimizer in make():
                    optimizer.step(), optimizer.step()
    """
    done = python(script(source))
    assert (done.returncode, "Could not" in done.stderr) == (0, False), done.stderr
    runs = {run.name: run.properties for run in map(run_info, ls_runs().id)}
    assert {name: (has["optimizer"], has.get("learning_rate")) for name, has in runs.items()} == {
        "plain": ("SGD", 0.25),
        "no step": ("SGD", 0.1),
        "chosen": ("Adam", 0.001),
        "scheduled": ("SGD", 0.5),
        "groups": ("SGD", [0.1, 0.01]),
        "two": (["SGD", "Adam"], 0.1),
        "many": ("SGD", None),
        "overridden": ("Adam", None),
        "told": ("mine", 0.1),
    }
