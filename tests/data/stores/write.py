"""Writes a small store in the working folder, with whichever release is on the path.

The folder's `.venv/` is the scripts' environment. `../README.md` has the whole recipe.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import tfruns_py as tf

PYTHON = os.path.abspath(".venv/bin/python")
LOGS = """\
from tfruns_py import flags, log_eval, log_metrics, log_properties

FLAGS = flags(lr=0.01, layers=[64, 32], fail=False, hang=False)
for loss in (0.9, 0.2, 0.6):
    log_metrics(loss=loss)
if FLAGS.fail:
    raise ValueError("diverged")
if FLAGS.hang:
    print("hanging", flush=True)
    input()
log_eval(acc=0.1 + 0.2)
log_properties(data="digits")
with open("weights.txt", "w") as weights:
    weights.write(str(FLAGS.lr))
print("done")
"""
PRINTS = """\
import argparse, os, time

parser = argparse.ArgumentParser()
parser.add_argument("--gain", type=int, default=1)
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--fresh", action="store_true")
args = parser.parse_args()
done = int(open("done.txt").read()) if os.path.exists("done.txt") and not args.fresh else 0
for epoch in range(done + 1, args.epochs + 1):
    print(f"epoch {epoch} loss {1 / epoch:.2f} val_acc {epoch * args.gain / 100:.2f}", flush=True)
    open("done.txt", "w").write(str(epoch))
    time.sleep(200 * (args.gain == 0 and epoch == 3))  # until it is pruned
"""
EVALUATES = """\
print(f"Test accuracy: 0.{open('done.txt').read()}")
open("predictions.txt", "w").write("3 1 4")
"""


def plain_runs():
    """A tagged run, a failed one, one whose launcher was killed, an archived sweep and a rerun."""
    Path("train.py").write_text(LOGS)
    first = tf.train(name="first", tags=["baseline", "draft"], python=PYTHON)
    tf.tag_runs(first, add=["best"], remove=["draft"], note="For table 2")
    tf.train(flags={"fail": True}, python=PYTHON, check=False)
    words = [sys.executable, "-m", "tfruns_py", "train", "--python", PYTHON, "train.py", "--hang"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as launcher:
        launcher.stdout.readline()
        launcher.send_signal(signal.SIGKILL)
    tf.clean_runs(tf.tune("train.py", {"lr": [0.5]}, python=PYTHON))
    tf.rerun(first, {"lr": 0.02})


def later_runs():
    """With printed curves: a run that is resumed and evaluated, its child, and a pruned search."""
    Path("train.py").write_text(PRINTS)
    Path("test.py").write_text(EVALUATES)
    base = tf.train(name="base", python=PYTHON)
    tf.resume_run(base, {"epochs": 4})
    tf.train("test.py", into=base, python=PYTHON)
    tf.train(flags={"epochs": 6}, name="child", parent=base, python=PYTHON)
    grid = {"gain": [7, 8, 9, 0]}
    args = ["--fresh", "--epochs", "6"]
    tf.tune("train.py", grid, args=args, maximize="val_acc", prune="val_acc", python=PYTHON)
    ranges = {"gain": tf.int_range(1, 5)}
    tf.tune(
        "train.py", ranges, args=["--fresh"], trials=2, seed=0, maximize="val_acc", python=PYTHON
    )


if __name__ == "__main__":
    later_runs() if hasattr(tf, "resume_run") else plain_runs()
