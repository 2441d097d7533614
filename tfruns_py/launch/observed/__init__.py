"""Curves that the launcher takes from outside the script, which need no hook in its process.

`printed` follows the output, `guessing` finds the metrics in a line, and `context` adds what the
lines before it say. `system` samples the use of CPU, memory and GPUs.
"""
