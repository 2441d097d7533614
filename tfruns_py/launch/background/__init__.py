"""Runs and sweeps that outlive their caller. It offers `detach`.

The caller saves the source, records each run as `queued`, and hands the plan to a `worker` process
of its own. If asked to, that waits for its turn in this machine's `queue`. There is no daemon.
"""

from tfruns_py.launch.background.detach import detach
