"""Runs a script for many values of its flags. It offers `tune`'s two halves, and its `loop`.

`plan` checks the options and picks from the `combinations`. `tune` then runs that plan.
A `search` takes flags from `ranges`, and its `study` is the only file that knows Optuna.
"""

from tfruns_py.launch.sweep.loop import ListedFlags, Trial, run_trials
from tfruns_py.launch.sweep.plan import Choice, Placement, Plan, checked, plan_sweep
from tfruns_py.launch.sweep.ranges import parse_range
from tfruns_py.launch.sweep.tune import start_plan, start_sweep
