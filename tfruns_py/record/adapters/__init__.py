"""A file of hooks for each library. `capture/hooks.py` loads one when its library is imported."""
