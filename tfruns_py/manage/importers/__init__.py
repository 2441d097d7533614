"""Turning what other tools have logged into runs.

Each format has a file that reads it as a `trace`, and a row in `formats`. `joining` tells which
traces one run left, `joined` makes that run of them, and `importing` puts it in the store.
"""
