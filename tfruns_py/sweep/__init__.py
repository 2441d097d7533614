"""Runs a script for many values of its flags: a `loop` over the three steps of starting a run.

`tune` checks the options and makes a plan, whose flags come from `combinations` or a `table_file`.
A `search` takes flags from `ranges`, and its `study` is the only file that knows Optuna.
`evaluating` runs the same loop over runs, with an evaluation for each.
"""

from tfruns_py.sweep.evaluating import evaluate
from tfruns_py.sweep.ranges import parse_range
from tfruns_py.sweep.tune import SweepOptions, plan_sweep, start_sweep
