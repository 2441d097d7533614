"""Importing folders that the real libraries wrote."""

import math
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import python, script
from tfruns_py import TfrunsWarning, history, import_runs, ls_runs, run_info, train


def ran(source, *args):
    assert (result := python(script(source), *args)).returncode == 0, result.stderr


def imported(folder):
    return {run["name"]: run for run in map(run_info, import_runs(folder).id)}


def points(run, name):
    table = history(run, name)
    return list(zip(table.step, table.value, strict=True))


def sources():
    files = (f for f in Path().rglob("*") if f.is_file() and f.parts[0] != "tfruns")
    return {file: file.stat().st_mtime_ns for file in files}


def test_mlflows_folders_and_database(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    ran("""
        import contextlib, mlflow, numpy
        for name, uri in {"files": "./mlruns", "sql": "sqlite:///mlflow.db"}.items():
            mlflow.set_tracking_uri(uri)
            mlflow.set_experiment("digits")
            with mlflow.start_run(run_name=name, tags={"team": "a", "api_key": "hunter2"}):
                mlflow.log_params({"lr": 1e-5, "sizes": [1, 2], "opt": {"decay": None}})
                mlflow.log_params({"norm": "none", "code": "007", "bn": True, "password": "x"})
                for step, loss in enumerate([0.9, float("nan"), 0.1]):
                    mlflow.log_metrics({"train/loss": loss, "big": float("inf")}, step * 10)
                mlflow.log_metric("acc", 0.5), mlflow.log_metric("acc", 0.75)
                mlflow.log_input(mlflow.data.from_numpy(numpy.ones(2)), "training")
            with contextlib.suppress(KeyError), mlflow.start_run(run_name=f"{name} failed"):
                raise KeyError
            with mlflow.start_run() as deleted:
                pass
            mlflow.delete_run(deleted.info.run_id)
    """)
    with closing(sqlite3.connect("mlflow.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")
    before, runs = sources(), imported(".")
    assert sorted(runs) == ["files", "files failed", "sql", "sql failed"]
    for name in ("files", "sql"):
        run = runs[name]
        assert (run.status, runs[f"{name} failed"].status) == ("completed", "failed")
        flags = {"lr": 1e-5, "sizes": [1, 2], "opt.decay": None, "norm": "none", "code": "007"}
        assert run.flags == flags | {"bn": True, "password": "***"}
        assert (run["experiment"], run["team"], run["api_key"]) == ("digits", "a", "***")
        assert repr(points(run, "train/loss")) == "[(0, 0.9), (10, nan), (20, 0.1)]"
        assert (points(run, "acc"), run["big"]) == ([(0, 0.5), (1, 0.75)], math.inf)
        assert history(run).time.between(run["start"], run["end"]).all()
    assert (imported("mlflow.db"), imported("mlruns"), sources()) == ({}, {}, before)


def test_wandbs_offline_folders():
    ran("""
        import wandb
        config = {"lr": 0.1, "opt": {"decay": 1}, "hf_token": "hunter2"}
        with wandb.init(name="a", tags=["best"], config=config) as run:
            run.define_metric("val/*", step_metric="epoch")
            run.define_metric("loss", summary="min")
            for step in range(600):  # which fill several blocks of the file
                run.log({"loss": 600.5 - step})
            run.log({"val/acc": 0.5, "epoch": 7, "weights": wandb.Histogram([1, 2]), "note": "x"})
            run.config.update({"late": 2})
            run.summary["score"] = 3
        wandb.init(name="b").finish(exit_code=1)
    """)
    log = max(Path("wandb").glob("offline-*/*.wandb"), key=lambda file: file.stat().st_size)
    whole = log.read_bytes()
    log.write_bytes(whole[:40_001])
    with pytest.warns(TfrunsWarning, match="cut short"):
        early = imported("wandb")
    assert (early["a"].status, early["a"]["end"], early["b"].status) == ("unknown", None, "failed")
    assert 0 < len(history(early["a"])) < 600

    log.write_bytes(whole)
    [run] = imported("wandb").values()
    assert (run.id, run.status, run["tags"]) == (early["a"].id, "completed", ["best"])
    assert run.flags == {"lr": 0.1, "opt.decay": 1, "hf_token": "***", "late": 2}
    assert run.metrics == {"loss": 1.5, "val/acc": 0.5}
    assert {n: v for n, v in run.to_dict().items() if n.startswith("eval_")} == {"eval_score": 3}
    assert points(run, "loss") == [(step, 600.5 - step) for step in range(600)]
    assert points(run, "val/acc") == [(7, 0.5)]
    assert 0 < run["duration"] < 60


def test_a_hydra_multirun_with_three_loggers_and_trainers_with_checkpoints(no_tensorflow):
    script("defaults: [{model: big}, _self_]\nlr: 1e-3\nwidth: ${model.width}", "conf/main.yaml")
    script("width: 3", "conf/model/big.yaml")
    source = """
        import dataclasses, hydra, lightning, time, torch, transformers, wandb
        from lightning.pytorch import loggers
        class Model(lightning.LightningModule):
            def __init__(self, rate):
                super().__init__()
                self.save_hyperparameters()
                self.layer = torch.nn.Linear(1, 1)
            def training_step(self, batch):
                self.log("loss", loss := self.layer(batch).sum())
                return loss
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), self.hparams.rate)

        @hydra.main(config_path="conf", config_name="main", version_base=None)
        def main(config):
            out = hydra.core.hydra_config.HydraConfig.get().runtime.output_dir
            three = [loggers.CSVLogger(out, "csv"), loggers.TensorBoardLogger(out, "tb")]
            three.append(loggers.WandbLogger(f"lr {config.lr}"))  # outside the job's folder
            trainer = lightning.Trainer(max_epochs=1, log_every_n_steps=1, logger=three)
            trainer.fit(Model(config.lr), torch.utils.data.DataLoader(torch.ones(3, 1)))
            wandb.finish()
        main()

        for seed, report_to in enumerate(["none", "tensorboard"]):
            sizes = {"hidden_size": 4, "num_attention_heads": 1, "intermediate_size": 4}
            config = transformers.BertConfig(vocab_size=4, num_hidden_layers=1, **sizes)
            arguments = transformers.TrainingArguments(
                f"bert/{report_to}", max_steps=4, save_steps=2, logging_steps=1, seed=seed,
                eval_strategy="steps", eval_steps=2, report_to=report_to,
            )
            data = [{"input_ids": [1, 2], "labels": 0}] * 4
            model = transformers.BertForSequenceClassification(config)
            trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data)
            trainer.train()
            time.sleep(1)  # the folder of its events is named by the second
            arguments = dataclasses.replace(arguments, max_steps=6)
            trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data)
            trainer.train(f"bert/{report_to}/checkpoint-4"), trainer.evaluate()
    """
    ran(source, "--multirun", "lr=0.1,0.2")
    runs = imported(".")
    assert sorted(runs) == ["lr 0.1", "lr 0.2", "project/bert/none", "project/bert/tensorboard"]
    for lr in (0.1, 0.2):
        job = runs[f"lr {lr}"]
        assert job.flags == {"lr": lr, "rate": lr, "model": "big", "model.width": 3, "width": 3}
        assert (job.status, sorted(job.metrics)) == ("completed", ["epoch", "loss"])
        assert list(history(job, "loss").step) == [0, 1, 2]
    assert all(Path("multirun", runs[f"lr {lr}"]["sweep"]).is_dir() for lr in (0.1, 0.2))

    plain, reported = runs["project/bert/none"], runs["project/bert/tensorboard"]
    for run in (plain, reported):
        assert (run.status, run["train_batch_size"]) == ("completed", 8)
        assert list(history(run, "train/loss").step) == [1, 2, 3, 4, 5, 6]
        assert set(history(run, "eval/loss").step) == {2, 4, 6}
    assert len(list(Path("bert/tensorboard/runs").iterdir())) == 2
    assert plain.metrics.keys() <= reported.metrics.keys()
    assert all(name.startswith(("train/", "eval/")) for name in reported.metrics)
    assert (plain["start"], reported["flag_learning_rate"]) == (None, 5e-5)
    assert imported(".") == {}


def test_a_hydra_job_has_the_same_flags_tracked_or_imported():
    config = "defaults: [{model: big}, {db/engine: a}, _self_]\nlr: 1e-3\nname: n${model.width}"
    script(config, "conf/main.yaml"), script("width: 3\nnorm: none", "conf/model/big.yaml")
    script("port: 1", "conf/db/engine/a.yaml")
    ran("import hydra; hydra.main('conf', 'main', version_base=None)(lambda config: None)()")
    [run] = imported("outputs").values()
    assert run.flags == train("train.py").flags
    assert (run["model"], run["lr"], run["flag_name"]) == ("big", 0.001, "n3")


def test_a_resumed_wandb_run_is_one_run_wherever_its_folders_are():
    ran("""
        import os, time, wandb
        def attempt(run_id, steps, project="p", code=0, **options):
            time.sleep(1 - time.time() % 1)  # W&B names a folder by the second and the id
            run = wandb.init(id=run_id, project=project, resume="allow", **options)
            for step in steps:
                run.log({"loss": len(steps) + 0.5}, step=step)
            run.finish(exit_code=code)
        attempt("a", [None] * 3, code=1, name="counted", config={"lr": 1, "epochs": {"warm": 3}})
        attempt("b", [1, 2, 3], name="given")
        os.mkdir("later")
        attempt("a", [None] * 2, config={"epochs": 5}, dir="later")
        attempt("b", [3, 4])
        attempt("b", [0], project="other", name="other")
    """)
    [early] = imported(min(Path("wandb").glob("offline-*-a"))).values()
    assert (early.status, len(history(early))) == ("failed", 3)
    given = imported(sorted(Path("wandb").glob("offline-*-b"))[1])["given"]
    assert points(given, "loss") == [(1, 3.5), (2, 3.5), (3, 2.5), (4, 2.5)]

    [run] = imported(".").values()
    assert (run.id, run.status, run.flags) == (early.id, "completed", {"lr": 1, "epochs": 5})
    assert points(run, "loss") == [(0, 3.5), (1, 3.5), (2, 3.5), (3, 2.5), (4, 2.5)]
    assert run["duration"] < (run["end"] - run["start"]).total_seconds()
    assert (imported("."), sorted(ls_runs().name)) == ({}, ["counted", "given", "other"])
