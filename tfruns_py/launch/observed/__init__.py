"""What the launcher sees from outside the script, which needs no hook in its process.

`printed` follows the output, and `printed_file` stores the curves that are found in it. `system`
samples the use of CPU, memory and GPUs, and `machine` asks for the state of git and the names of
the GPUs.
"""
