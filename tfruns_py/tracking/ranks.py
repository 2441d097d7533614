"""This process's place in a distributed job."""

from __future__ import annotations

import os

#: Has the rank of a process whose launcher named none, or another. Its workers inherit it.
RANK_VARIABLE = "TFRUNS_RANK"
RANK_VARIABLES = (RANK_VARIABLE, "RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
_WORLD_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def rank() -> int:
    """It is 0 outside a distributed job."""
    values = (os.environ.get(variable, "") for variable in RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal()), 0)


def is_distributed() -> bool:
    has_peers = any(os.environ.get(name, "1") not in ("", "1") for name in _WORLD_SIZES)
    return has_peers or RANK_VARIABLE in os.environ or rank() > 0
