"""Turns the bytes of a run's event files into named curves.

`events` and `bulk` decode the bytes, and `scans` reads one file as it grows. `rewinding` drops the
points that a restart replaced, and `names` joins the rest into named curves, whose classes are in
`points`. `printed` finds the files of printed numbers. `event_folder` follows a folder for a board.
"""
