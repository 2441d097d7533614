"""The server's side of the Runs tab, whose page is in `static/`.

`routes` reads requests, and answers them from a `table` of runs, their `groups`, the `plots` of
them, their `pages`, and the `actions` that change them.
"""
