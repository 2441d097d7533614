"""Train six models, list them, export the table, and open TensorBoard on the good ones."""

from pathlib import Path

import tfruns_py as runs
from tfruns_py import ls_runs, tensorboard
from tfruns_py.columns import eval_acc

script = Path(__file__).with_name("digits.py")
for lr, hidden in [(0.0003, 64), (0.001, 16), (0.001, 128), (0.01, 128), (0.01, 256), (0.02, 128)]:
    runs.train(script, {"lr": lr, "hidden": hidden})

table = ls_runs(order=eval_acc, latest_n=6)
print(table[["id", "eval_acc", "metric_val_loss", "flag_lr", "flag_hidden"]].to_string(index=False))
print("The whole table is in", runs.export_runs(table, "runs.csv").resolve())

board = tensorboard(ls_runs(eval_acc > 0.98, latest_n=6))
