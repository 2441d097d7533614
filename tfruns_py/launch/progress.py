"""How far a sweep has got."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any

from tfruns_py.notices import notice
from tfruns_py.query.run import Run
from tfruns_py.tables.text import brief, span


class Progress:
    """A line for each run that ends and, below them in a terminal, a bar."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._done = self._failed = self._running = 0
        self._began = time.monotonic()
        self._bar: Any = None

    @contextlib.contextmanager
    def bar(self) -> Iterator[None]:
        if not sys.stderr.isatty():
            yield
            return

        from rich import console, progress

        columns = progress.BarColumn(bar_width=24), progress.TextColumn("{task.description}")
        terminal = console.Console(stderr=True, soft_wrap=True)
        with progress.Progress(*columns, console=terminal, transient=True) as self._bar:
            self._bar.add_task("", total=self._total)
            yield

    def running(self, count: int) -> None:
        self._running = count
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._done, description=self._tally())

    def ended(self, run: Run, flags: str) -> None:
        self._done += 1
        self._failed += run.status != "completed"
        self._running = max(0, self._running - 1)
        results = [f"eval_{name}={brief(v, 4)}" for name, v in list(run.evaluation.items())[:2]]
        outcome = brief(run["error_message"] or " ".join(results))
        words = [run.id[-4:], flags, f"{run.status}:" if outcome else run.status, outcome]
        notice(" ".join(filter(None, [*words, "" if self._bar else f"[{self._tally()}]"])))

    def _tally(self) -> str:
        parts = [f"{self._done}/{self._total} done"]
        parts += [f"{self._running} running"] if self._running else []
        parts += [f"{self._failed} failed"] if self._failed else []
        if 0 < self._done < self._total:
            each = (time.monotonic() - self._began) / self._done
            parts.append(f"{span(each * (self._total - self._done))} left")
        return ", ".join(parts)
