"""Small files through which a sweep's loop, its runs and `stop_runs` communicate.

They are in the store's work folder, so they work across machines.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tfruns_py.common import RunPaths, replacing
from tfruns_py.errors import listed
from tfruns_py.query import Run
from tfruns_py.rundir import STOPPED, Launcher, read_journal
from tfruns_py.store import Store


@dataclass(frozen=True)
class SweepNotes:
    store: Store
    id: str

    @contextlib.contextmanager
    def looping(self) -> Iterator[None]:
        """Mark this process as the sweep's loop, which may start more runs, during the block."""
        self.store.create()
        self.store.work.mkdir(exist_ok=True)
        self._note("loop").write_text(json.dumps(Launcher.of(os.getpid())))
        try:
            yield
        finally:
            for kind in ("loop", "stop"):
                self._note(kind).unlink(missing_ok=True)

    @property
    def has_loop(self) -> bool:
        return self._note("loop").exists()

    @property
    def loops_here(self) -> bool:
        """Whether the sweep's loop is alive on this machine."""
        with contextlib.suppress(OSError, ValueError):
            return Launcher(*json.loads(self._note("loop").read_bytes())).lives
        return False

    def stop(self) -> None:
        """Let no more runs start. This does not stop the runs that have started."""
        self._note("stop").touch()

    @property
    def why_stopped(self) -> str | None:
        return self.mistake or (STOPPED if self._note("stop").exists() else None)

    @property
    def mistake(self) -> str | None:
        with contextlib.suppress(OSError):
            return self._note("mistake").read_text()
        return None

    def check(self, run: Run) -> None:
        """Stop the sweep if this run shows that a flag is mistyped or gets overwritten."""
        if not self.mistake and (mistake := _mistake_in(run)):
            with replacing(self._note("mistake")) as draft:
                draft.write_text(mistake)

    def forget_mistake(self) -> None:
        self._note("mistake").unlink(missing_ok=True)

    def _note(self, kind: str) -> Path:
        return self.store.work / f"{Path(self.id).name}.{kind}"


def _mistake_in(run: Run) -> str | None:
    journal = read_journal(RunPaths(run.run_dir))
    if journal.overwritten:
        return " ".join(journal.overwritten)
    if run.status == "failed":
        return [{}, *journal.errors][-1].get("mistake")
    if run.status == "completed" and (names := run.provenance.unused_flags):
        return f"{run['script']} never read the flags {listed(names)}."
    return None
