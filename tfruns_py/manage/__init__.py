"""Changing what a store holds: import, copy, tag, clean and purge."""
