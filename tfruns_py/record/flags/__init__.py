"""A script's flags: how they are `declared`, read from `files`, and `requested` by the launcher."""
