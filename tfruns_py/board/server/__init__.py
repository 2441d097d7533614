"""The board's server process: what it shows, the Runs tab, and who may see them."""
