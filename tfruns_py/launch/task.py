"""Starts a Slurm job that was queued as a pickle, before an upgrade. Its script names this file."""

import base64
import io
import os
import pickle
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tfruns_py.isolation import SavedSource
from tfruns_py.launch.batch import Batch
from tfruns_py.launch.job import Job
from tfruns_py.launch.slurm import run_on_node
from tfruns_py.layout import Request, RunPaths, Untyped

_CLASSES = {"Request": Request, "RunPaths": RunPaths, "Untyped": Untyped}


class _Unpickler(pickle.Unpickler):
    secrets: dict[int, Any]

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("tfruns_py."):
            return _CLASSES.get(name, SimpleNamespace)
        return super().find_class(module, name)

    def persistent_load(self, key: str) -> Any:
        return self.secrets[int(key)]


def _load_job(batch: Batch, index: int) -> Job:
    unpickler = _Unpickler(io.BytesIO((batch.root / "jobs.pickle").read_bytes()))
    secrets = base64.b64decode(os.environ.pop("TFRUNS_JOB_SECRETS"))
    unpickler.secrets = _Unpickler(io.BytesIO(secrets)).load()
    old = vars(unpickler.load()[index])
    saved, store, run_dir = old.pop("source"), old.pop("store"), old.pop("run_dir")
    source = SavedSource(str(saved.saved.root), saved.isolate, list(map(str, saved.share)))
    return Job(str(store.root), **old, source=source, run_dir=str(run_dir))


if __name__ == "__main__":
    batch, index = Batch(Path(sys.argv[1])), int(os.environ["SLURM_ARRAY_TASK_ID"])
    sys.exit(run_on_node(batch, _load_job(batch, int(sys.argv[2]) + index)))
