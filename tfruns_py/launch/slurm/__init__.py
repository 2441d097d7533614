"""Runs jobs on Slurm. It offers `SlurmRunner`, which submits them, and `node` runs each one."""

from tfruns_py.launch.slurm.node import run_on_node
from tfruns_py.launch.slurm.submit import SlurmRunner, waits_for
