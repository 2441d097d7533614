"""What the launcher sees from outside the script, which needs no hook in its process.

`printed` follows the output, `guessing` finds the metrics in a line, and `context` adds what the
lines before it say. `system` samples the use of CPU, memory and GPUs, and `machine`
asks for the state of git and the names of the GPUs.
"""
