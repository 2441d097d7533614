"""Curves that the launcher takes from outside the script, which need no hook in its process.

`printed` follows the output, in whose lines `guessing` finds the metrics. `system` samples the
use of CPU, memory and GPUs.
"""
