"""From the bytes of a run's event files to its named curves.

`events` and `bulk` decode the bytes, `scans` reads one file as it grows, `rewinding` drops the
points that a restart replaced, and `names` joins the rest into `points` under a name. `printed`
finds the files of printed numbers, and `event_folder` keeps one folder up to date for a board.
"""
