"""What comes after a run: another attempt of it, a run that builds on it, or an evaluation.

`attempts` carries a run's record on, and `views` works out which files each of the three finds in
its project. `evaluation` adds an evaluation's results to the run that it is of.
"""
