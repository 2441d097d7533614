"""Hugging Face's Trainer, Lightning, XGBoost and LightGBM, whatever they report to."""

import json
from pathlib import Path

import pytest

from tests.support import points, python, script
from tfruns_py import ls_runs, run_info, train, tune

pytestmark = pytest.mark.usefixtures("no_tensorflow", "mlflow_in_a_folder")

# MLflow takes the `None` that hides TensorFlow for the package, so it goes when it has served.
WITH_MLFLOW = """
        import sys, torch.utils.tensorboard
        del sys.modules["tensorflow"]
"""


def test_a_trainer_that_reports_to_three_others_has_each_number_once_and_keeps_its_files():
    source = """
        import tokenizers, transformers as hf, wandb
        class Perplexity(hf.TrainerCallback):
            def on_evaluate(self, args, state, control, **_):
                wandb.log({"perplexity": 2.5})
        config = hf.BertConfig(
            vocab_size=4, hidden_size=4, intermediate_size=4, num_hidden_layers=1,
            num_attention_heads=1,
        )
        data = [{"input_ids": [n % 4, 1], "label": n % 2} for n in range(32)]
        is_old = hf.__version__ < "4.41"
        args = hf.TrainingArguments(
            "out", num_train_epochs=1, logging_steps=1, eval_steps=2,
            **{"evaluation_strategy" if is_old else "eval_strategy": "steps"},
            report_to=["tensorboard", "wandb", "mlflow"], save_strategy="no", hub_token="hf_hidden",
        )
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
        tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="a")
        trainer = hf.Trainer(
            hf.BertForSequenceClassification(config), args, train_dataset=data, eval_dataset=data,
            callbacks=[Perplexity()], **{"tokenizer" if is_old else "processing_class": tokenizer},
        )
        trainer.train()
        trainer.save_model()
        print(trainer.predict(data).metrics["test_loss"])
    """
    script("old", "out/tokenizer.json")
    script("old", "out/model.safetensors")
    [run] = map(
        run_info, tune(script(WITH_MLFLOW + source), {"num_train_epochs": [1]}, isolate=True).id
    )
    assert (run.status, "tfruns:" in run.output) == ("completed", False), run.output
    assert [step for step, _ in points(run, "train/loss")] == [1, 2, 3, 4]
    assert points(run, "perplexity") == [(2, 2.5), (4, 2.5)]
    assert run["eval_loss"] == points(run, "eval/loss")[1][1]
    assert str(run["test/loss"])[:6] in run.output
    splits = {name.partition("/")[0] for name in run.metrics}
    assert splits == {"train", "eval", "test", "perplexity"}
    assert "train_loss" not in run.evaluation
    assert (run.flags["learning_rate"], run.flags["hidden_size"]) == (5e-5, 4)
    assert "hf_hidden" not in str(run.flags)
    for name in ("out/tokenizer.json", "out/model.safetensors"):
        assert Path(name).read_text() == "old"
        assert (run.run_dir / name).stat().st_size > 100


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_lightning_gives_the_same_curves_whatever_its_logger(package):
    source = """
        import importlib, torch, tfruns_py, wandb
        lightning = importlib.import_module(sys.argv[1])
        loggers = lightning.loggers
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(1, 1)
            def training_step(self, batch, _):
                self.log("loss", 4.0 - self.global_step)
                return self.layer(batch).sum()
            def validation_step(self, batch, _):
                self.log("val_acc", self.global_step / 4)
            def test_step(self, batch, _):
                self.log("test_acc", 0.75)
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)
        data = torch.utils.data.DataLoader(torch.ones(2, 1))
        # Lightning 1.9 does not take mlflow-skinny for MLflow.
        several = lambda: [
            loggers.WandbLogger(name="all", tags=["a"], notes="A note", group="g"),
            loggers.TensorBoardLogger("a"),
            *([loggers.MLFlowLogger()] if lightning.__version__ > "2" else []),
        ]
        for name, logger in {"none": False, "csv": loggers.CSVLogger("b"), None: several}.items():
            with tfruns_py.start_run(name=name):
                logger = logger if name else logger()
                trainer = lightning.Trainer(
                    max_epochs=2, log_every_n_steps=1, logger=logger, enable_checkpointing=False
                )
                trainer.fit(Model(), data, data)
                trainer.test(trainer.model, data)
                wandb.finish()
    """
    done = python(script(WITH_MLFLOW + source), package)
    assert (done.returncode, "Could not" in done.stderr) == (0, False), done.stderr
    runs = [run_info(run_id) for run_id in ls_runs().id]
    assert {run.name for run in runs} == {"none", "csv", "all"}
    assert (runs[0]["tags"], runs[0]["prop_notes"], runs[0]["prop_group"]) == (["a"], "A note", "g")
    for run in runs:
        assert (run["prop_optimizer"], run["prop_learning_rate"]) == ("SGD", 0.1)
        assert run.metrics == {"loss": 1, "val_acc": 1, "test_acc": 0.75, "epoch": 2}
        assert points(run, "loss") == [(0, 4), (1, 3), (2, 2), (3, 1)]
        assert points(run, "val_acc") == [(1, 0.5), (3, 1)]


def test_boosters_give_each_round_and_their_models_are_kept_even_in_isolation():
    source = """
        import json, lightgbm, numpy, xgboost
        SEED = 0
        x = numpy.random.default_rng(SEED).normal(size=(200, 3))
        y = (x.sum(axis=1) > 0).astype(int)
        found, logs, is_old = {}, {}, lightgbm.__version__ < "4"
        data = xgboost.DMatrix(x, y)
        xgboost.train({}, data, 3, evals=[(data, "eval")], evals_result=logs).save_model("a.json")
        found["eval/rmse"] = logs["eval"]["rmse"]
        model = xgboost.XGBClassifier(n_estimators=4).fit(x, y, eval_set=[(x, y)])
        model.save_model("b.ubj")
        found["validation_0/logloss"] = model.evals_result()["validation_0"]["logloss"]
        found["test/rmse"] = xgboost.cv({}, data, 2, as_pandas=False)["test-rmse-mean"]
        data, quiet = lightgbm.Dataset(x, y), {"verbose": -1, "objective": "l1", "n_jobs": 1}
        means = lightgbm.cv(quiet, data, 2)["l1-mean" if is_old else "valid l1-mean"]
        found["cv_agg/l1" if is_old else "valid/l1"] = means
        callbacks = [lightgbm.record_evaluation(logs)]
        lightgbm.train(quiet, data, 3, [data], callbacks=callbacks).save_model("c.txt")
        found["training/l1"] = logs["training"]["l1"]
        model = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1)
        held = {"eval_set": [(-x, y)]} if is_old else {"eval_X": -x, "eval_y": y}
        model.fit(x, y, **held, callbacks=[lightgbm.early_stopping(2)])
        found["valid_0/binary_logloss"] = model.evals_result_["valid_0"]["binary_logloss"]
        print(len(callbacks), json.dumps(found, default=float))
    """
    plain = python(script(source))
    assert plain.returncode == 0, plain.stderr
    models = {name: Path(name).read_bytes() for name in ("a.json", "b.ubj", "c.txt")}
    for name in models:
        Path(name).write_text("old")
    [isolated] = map(run_info, tune("train.py", {"SEED": [0]}, isolate=True).id)
    assert {Path(name).read_text() for name in models} == {"old"}
    for run in (isolated, train("train.py")):
        assert run.output == plain.stdout
        for name, values in json.loads(plain.stdout.rpartition("\n1 ")[2]).items():
            assert [value for _, value in points(run, name)] == pytest.approx(values)
        assert [step for step, _ in points(run, "eval/rmse")] == [0, 1, 2]
        assert {name: (run.run_dir / name).read_bytes() for name in models} == models
