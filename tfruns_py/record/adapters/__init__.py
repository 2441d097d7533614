"""A file of hooks for each library, which loads only when a script imports that library.

To add one, write its file here, and add a row to `ADAPTERS` in `capture/hooks.py`.
"""
