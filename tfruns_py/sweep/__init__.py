"""Runs a script for many values of its flags: a `loop` over the three steps of starting a run.

`tune` checks the options and makes a plan, whose flags come from `combinations` or a `table_file`.
A `search` takes flags from `ranges`, and `study` is the only file that uses Optuna. `evaluating`
uses the same loop to evaluate many runs.
"""

from tfruns_py.sweep.evaluating import evaluate
from tfruns_py.sweep.ranges import parse_range
from tfruns_py.sweep.tune import SweepOptions, plan_sweep, start_sweep
