"""The ordinary scripts in examples/, which never mention us."""

import re
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT, command, interpreter, points, python, script, tfruns
from tfruns_py import latest_run, ls_runs, train
from tfruns_py.columns import eval_acc


def weights(path):
    """Keras puts the date in its archive."""
    if path.suffix == ".safetensors":
        return path.read_bytes()
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            return archive.read("model.weights.h5")
    with zipfile.ZipFile(path) as archive:
        return [archive.read(name) for name in archive.namelist() if "/data/" in name]


def run_with_and_without_us(example, model):
    source = ROOT / "examples" / example
    assert "tfruns" not in source.read_text()
    shutil.copy(source, ".")
    plain = python(example)
    [file] = Path().glob(model)
    expected = weights(file)
    file.unlink()
    tracked = tfruns("train", example)
    printed = [re.sub(r"(runtime|second)': '[^']*", "", done.stdout) for done in (tracked, plain)]
    assert (tracked.returncode, printed[0]) == (plain.returncode, printed[1])  # less its timings
    assert tracked.stderr.count("tfruns:") == 2  # that it started, and that it completed
    [file], run = Path().glob(model), latest_run()
    assert expected
    assert weights(file) == weights(run.run_dir / file) == expected
    return run, float(tracked.stdout.split()[-1])


def test_pytorch(no_tensorflow):
    run, accuracy = run_with_and_without_us("pytorch_digits.py", "model.pt")
    assert run.flags == {"lr": 0.01, "hidden": 128, "epochs": 20, "seed": 0}
    assert run["eval_acc"] == pytest.approx(accuracy, abs=1e-4)


def test_keras():
    run, accuracy = run_with_and_without_us("keras_digits.py", "model.keras")
    assert run.flags == {"EPOCHS": 30, "FILTERS": 32, "LEARNING_RATE": 0.01, "SEED": 0}
    assert run["eval_acc"] == pytest.approx(accuracy, abs=1e-4)
    assert list(ls_runs(eval_acc > 0.95).id) == [run.id]
    assert len(ls_runs(eval_acc > 0.98)) == (run["eval_accuracy"] > 0.98)


def test_lightning(no_tensorflow):
    run, accuracy = run_with_and_without_us("lightning_digits.py", "lightning_logs/*/*/*.ckpt")
    assert run.flags == {"EPOCHS": 15, "LR": 0.01, "hidden": 128}
    assert run["val_acc"] == pytest.approx(accuracy, abs=1e-4)
    assert list(Path("lightning_logs/version_1").glob("*tfevents*")) == []


def test_hugging_face(no_tensorflow):
    run, accuracy = run_with_and_without_us("huggingface_sentiment.py", "sentiment/*.safetensors")
    assert {"hidden": 32, "learning_rate": 0.003, "logging_steps": 8}.items() <= run.flags.items()
    assert run["eval_accuracy"] == pytest.approx(accuracy, abs=1e-4)
    assert [step for step, _ in points(run, "train/loss")] == list(range(8, 65, 8))


@pytest.mark.parametrize("version", ["3.9", "3.14"])
def test_the_script_can_run_in_another_python_that_has_nothing_installed(version):
    command(interpreter(version), "-m", "venv", "--without-pip", "bare")
    script("SIZE = 1\nprint(SIZE)", "constants.py")
    source = """
        import argparse, constants
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", type=float, required=True)
        parser.add_subparsers().add_parser("fit").add_argument("--on", action="store_true")
        open("model.pt", "w").write(str(parser.parse_args()))
    """
    run = train(script(source), {"lr": 0.5, "on": True}, args=["fit"], python="bare/bin/python")
    found = run.provenance
    assert (run.output, run.flags) == ("1\n", {"lr": 0.5, "on": True})
    assert (found.python.startswith(f"{version}."), found.packages) == (True, {})
    assert (list(found.files), list(found.source)) == (["model.pt"], ["constants.py", "train.py"])
    assert train("constants.py", {"SIZE": 2}, python="bare/bin/python").output == "2\n"
    files = (f for p in ("common", "tracking", "workspace") for f in ROOT.glob(f"*_py/{p}/**/*.py"))
    modules = [f.relative_to(ROOT).with_suffix("").parts for f in files if f.parent.name != "boot"]
    assert ("tfruns_py", "tracking", "adapters", "keras") in modules
    loading = "".join(f"import {'.'.join(parts).removesuffix('.__init__')}\n" for parts in modules)
    train(script(loading), python="bare/bin/python")
