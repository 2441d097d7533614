"""Stores and logs in S3. All other code works on their mirrors, which are local copies.

A store's prefix holds a folder for each run, as a local store does, and `.index/`. That has a small
object for each run, which whoever changes the run rewrites last, and `<id>.archived` for one in the
archive. So one listing shows what has changed, and archiving copies nothing.
"""
