"""The places where a queued run can be executed. Each is a `Runner`, which only submits it.

`local` runs it in this thread, a thread pool or any executor, and `slots` hands out the GPUs.
`background` outlives the caller, and `slurm` submits to a cluster.
"""

from tfruns_py.runners.background import Background, start_detached
from tfruns_py.runners.local import Here, Pool
from tfruns_py.runners.runner import (
    RELAYED_SIGNALS,
    STOP_SIGNALS,
    WARNING_SIGNALS,
    QueuedRun,
    Runner,
    unawaited_in,
)
from tfruns_py.runners.slots import Gpus, Slot, Slots, device_slots, visible_gpus
from tfruns_py.runners.slurm import Slurm, run_of_this_task, waits_for
