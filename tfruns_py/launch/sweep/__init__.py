"""Runs a script for many values of its flags. It offers `tune`, and the `loop` behind it."""

from tfruns_py.launch.sweep.loop import ListedFlags, Trial, run_trials
from tfruns_py.launch.sweep.tune import plan_sweep, planned_table, run_sweep
