"""A file of hooks for each library, which loads only when a script imports that library.

To add one, write its file here, and give it a row in `ADAPTERS` in `../capture/hooks.py`, which
also says what a hook is. A hook writes through its `Recorder`: `scalar` for a point, and `note` for
the rest.
"""
