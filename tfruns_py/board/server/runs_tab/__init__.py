"""The server's side of the Runs tab. Its JavaScript is in `static/`.

`routes` reads the requests, and `table`, `plots` and `panel` answer them.
"""
