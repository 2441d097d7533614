"""The caller's part: record the runs as queued, and start the process that will launch them."""

import os
import pickle
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

from tfruns_py.common import RunPaths
from tfruns_py.display import counted, notice
from tfruns_py.errors import StoreError
from tfruns_py.launch.background.queue import Ticket, visible_gpus
from tfruns_py.launch.batch import Batch
from tfruns_py.launch.sweep.plan import Plan
from tfruns_py.launch.sweep.pool import device_slots
from tfruns_py.launch.waiting import record_queued
from tfruns_py.query import Run, read_run
from tfruns_py.rundir import Launcher


def detach(plan: Plan, batch: Batch) -> list[Run]:
    """Return a plan's runs at once. Another process carries them out, and then removes `batch`."""
    job, place = plan.job, plan.placement
    places: list[RunPaths] = []
    ticket, ahead = None, 0
    try:
        for _ in range(plan.size):
            places.append(job.make_run_dir())
            places[-1].meta.mkdir(exist_ok=True)
        worker = _start_worker(places[0].launcher_log)
        assert worker.stdin
        with worker.stdin:  # if it is closed with no plan, the worker ends
            launcher = Launcher.of(worker.pid)
            if place.queue:
                gpus = visible_gpus() if place.gpus is None else place.gpus
                ticket = Ticket(launcher, device_slots(gpus, place.workers))
                ahead = ticket.join()
            orders = pickle.dumps((plan, batch, places, ticket))
            # A search has yet to choose its flags.
            chosen = [*plan.chosen, *[{}] * (plan.size - len(plan.chosen))]
            jobs = [replace(job, request=job.request._replace(flags=flags)) for flags in chosen]
            record_queued(jobs, places, [{"waiter": list(launcher)}] * plan.size)
            worker.stdin.write(orders)
    except BaseException as error:
        batch.remove()
        for paths in () if job.is_resumed else places:
            shutil.rmtree(paths.root)
        if isinstance(error, OSError):
            raise StoreError(f"Cannot start in the background: {error}") from None
        raise
    state = f"is queued behind {counted(ahead, 'other')}" if ahead else "goes on in the background"
    if job.sweep:
        notice(f"It {state}. To wait for it: tfruns wait {job.sweep}")
        notice(f"Its progress goes to {os.path.relpath(places[0].launcher_log)}")
    else:
        notice(f"Run {places[0].id} {state}. To follow it: tfruns output {places[0].id} --follow")
    return [read_run(paths.root) for paths in places]


def _start_worker(log: Path) -> "subprocess.Popen[bytes]":
    """It has no terminal, and none of our descriptors, which SSH would wait for."""
    with log.open("ab") as output:
        worker = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.worker"],
            cwd=Path(__file__).parents[3],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    threading.Thread(target=worker.wait, daemon=True).start()  # or it would stay as a zombie
    return worker
