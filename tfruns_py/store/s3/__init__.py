"""Stores and logs in S3. All other code works on their mirrors, which are local copies.

A store's prefix holds a folder for each run, as a local store does, and a folder `.index/`. That
has a small object for each run, which is rewritten last whenever the run changes, and an object
`<id>.archived` for each archived run. So one listing shows what has changed, and archiving copies
nothing.
"""
