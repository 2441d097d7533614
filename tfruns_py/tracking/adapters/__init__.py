"""One file of hooks for each library. It is loaded only when a script imports that library.

To add a library, write its file here and add a row to `ADAPTERS` in `../capture/hooks.py`, which
explains hooks. A hook writes through its `Recorder`: `scalar` for a point, `note` for the rest.
"""
