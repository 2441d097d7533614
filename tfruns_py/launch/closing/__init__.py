"""What is done with a run once its script has ended.

`ending` gives its status, `written_files` keeps what it wrote, `result_files` takes the results out
of those, and `line` tells the user what was recorded.
"""
