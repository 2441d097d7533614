"""Runs that are recorded before they start, as those of Slurm and of the background are."""

import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfruns_py.common import RunPaths, send_request
from tfruns_py.errors import StoreError
from tfruns_py.launch.job import Job
from tfruns_py.launch.later.attempts import continued
from tfruns_py.rundir import load_record, save_record
from tfruns_py.store import store_of
from tfruns_py.tracking import Recorder


def record_queued(
    jobs: Sequence[Job], places: Sequence[RunPaths], starters: Iterable[Mapping[str, Any]]
) -> None:
    """Record each job as `queued`. A starter is the fields of a record that say what starts it."""
    for job, paths, starter in zip(jobs, places, starters, strict=True):
        job.store.reopen(paths.root)
        if not job.is_resumed:  # whose last request says where it worked
            send_request(job.request, paths)
        if job.properties:  # for `resume`, should it never begin
            Recorder(paths).note("properties", job.properties)
        save_record(paths, continued(paths, replace(job.record("queued"), **starter)))
    with contextlib.suppress(StoreError):  # then it and the rest are owed
        for paths in places:
            jobs[0].store.publish(paths.root)


def call_off(paths: RunPaths, why: str) -> None:
    """Record that a run will not start, if it is still queued."""
    if (record := load_record(paths)).status == "queued":
        ended = replace(record, status="interrupted", end=time.time(), waiter=None)
        save_record(paths, replace(ended, error_message=f"It was not started. {why}"))
        store_of(paths.root).publish(paths.root)
