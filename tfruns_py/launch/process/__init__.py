"""The script's process: starting it, passing on its signals and its output, and seeing it end."""
