"""Makes a run of each Optuna trial, Hydra job or turn of a shell loop inside one command.

The *whole* run is that of the command. A *part* is a trial, job or `wandb.init` inside a script,
and a *program* is one start of a Python script. Both are `members` of inner runs. `loops` finds the
programs that form a turn, and `runs` writes each inner run's directory.
"""
