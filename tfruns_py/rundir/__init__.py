"""A run on disk: its record, whether it lives, its curves, and R's format."""
