"""Running jobs on Slurm: `submit` sends them as an array, and `task` runs one on a node."""
