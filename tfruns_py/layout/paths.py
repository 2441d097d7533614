"""The layout of a run directory. No other module spells these names."""

from __future__ import annotations

import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple

META = "tfruns.d"
#: TensorBoard takes any file with this in its name for an event file.
EVENTS = "tfevents"
RANK_FOLDER = re.compile(r"rank_(\d+)")
_PARENT = "^"  # stands for ".." among the saved source
LABELS = re.compile(r"labels\.\d+\.\w+\.json")
JOURNAL = re.compile(r"journal\.\d+\.jsonl")


class RunPaths(NamedTuple):
    root: Path

    @property
    def id(self) -> str:
        return self.root.name

    @property
    def meta(self) -> Path:
        return self.root / META

    @property
    def record(self) -> Path:
        return self.meta / "run.json"

    @property
    def request(self) -> Path:
        return self.meta / "request.json"

    @property
    def output(self) -> Path:
        return self.meta / "output.txt"

    @property
    def heartbeat(self) -> Path:
        return self.meta / "heartbeat"

    @property
    def write_failed(self) -> Path:
        """Empty, so that even a full disk takes it."""
        return self.meta / "write_failed"

    @property
    def job_log(self) -> Path:
        """What Slurm and the launcher said, as against the script."""
        return self.meta / "job.txt"

    @property
    def results(self) -> Path:
        """In S3: each curve's last, least and greatest value, so that a query needs no events."""
        return self.meta / "results.json"

    @property
    def manifest(self) -> Path:
        """In a mirror of S3 alone."""
        return self.meta / "mirror"

    @property
    def environment(self) -> Path:
        return self.meta / "environment.json"

    @property
    def source(self) -> Path:
        return self.meta / "source"

    @property
    def r_properties(self) -> Path:
        """The folder that marks a run as written by R's tfruns."""
        return self.meta / "properties"

    @property
    def r_source(self) -> Path:
        return self.meta / "source.tar.gz"

    def labels(self, nanoseconds: int, tiebreak: str) -> Path:
        return self.meta / f"labels.{nanoseconds:020}.{tiebreak}.json"

    def in_meta(self, pattern: re.Pattern[str]) -> list[Path]:
        """The files whose names fit, in order."""
        meta = self.meta
        try:
            return [meta / name for name in sorted(os.listdir(meta)) if pattern.fullmatch(name)]
        except OSError:
            return []

    def journal(self, rank: int = 0) -> Path:
        return self.meta / f"journal.{rank}.jsonl"

    def logs(self, rank: int = 0) -> Path:
        return self.root / "logs" / f"rank_{rank}" if rank else self.root / "logs"

    def source_of(self, name: str) -> Path:
        """The saved copy of a file, given its path from the project's folder."""
        return self.source.joinpath(*(_PARENT if p == ".." else p for p in Path(name).parts))

    def original_of(self, copy: Path) -> str:
        return "/".join(".." if p == _PARENT else p for p in copy.relative_to(self.source).parts)

    def claims(self, file: str | Path) -> Path:
        """A folder of the store, in which each run that opens `file` to write touches its id."""
        return self.root.parent / ".writing" / f"{zlib.crc32(os.fsencode(file)):08x}"
