"""The server's side of the Runs tab, whose page is in `static/`.

`routes` reads requests, and answers them from the `table`, the `plots` and the `panel`.
"""
