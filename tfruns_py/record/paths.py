"""The layout of a run directory. No other module spells these names."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

META = "tfruns.d"
RANK_FOLDER = re.compile(r"rank_(\d+)")
JOURNAL = re.compile(r"journal\.(\d+)\.jsonl")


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
    def r_properties(self) -> Path:
        """The folder that marks a run as written by R's tfruns."""
        return self.meta / "properties"

    def journal(self, rank: int = 0) -> Path:
        return self.meta / f"journal.{rank}.jsonl"

    def logs(self, rank: int = 0) -> Path:
        return self.root / "logs" / f"rank_{rank}" if rank else self.root / "logs"
