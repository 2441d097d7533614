"""Running a script from saved source, in a private copy of its project. Standard library only.

`snapshot` saves the source, `launcher_side` makes a run's workspace and empties it afterwards, and
`workspace` keeps the script's writes inside it meanwhile.
"""
