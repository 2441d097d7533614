"""Follows one folder of event files as they grow, for a board.

Scalars are read by the same code as for `history`, so both show the same points. All other events
are passed on unchanged.
"""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tfruns_py.rundir.curves.events import ReadPosition, parse, valid_payloads
from tfruns_py.rundir.curves.points import Curve, sampled
from tfruns_py.rundir.curves.rewinding import rewound_files
from tfruns_py.rundir.curves.scans import BLOCK_BYTES, FullScan

#: After this long with no change, a folder's scans are freed. A later change reads it again.
_QUIET_SECONDS = 600


class EventFolder:
    def __init__(self, run_dir: Path, most_points: int) -> None:
        """Follow a folder in `run_dir`. Keep `most_points` of each curve, or all if that is 0."""
        self.curves: dict[str, Curve] = {}
        self._run_dir, self._most_points = run_dir, most_points
        self._scans: dict[str, FullScan] = {}
        self._places: dict[Path, ReadPosition] = defaultdict(ReadPosition)
        self._stats: dict[Path, tuple[int, float]] = {}
        self._seen_tags: set[str] = set()

    def catch_up(self, files: Sequence[Path]) -> Iterator[Any]:
        """Update `curves`, and yield the new events that are not just scalar points."""
        stats = {}
        for file in files:
            with contextlib.suppress(OSError):
                stats[file] = (stat := file.stat()).st_size, stat.st_mtime
        if stats != self._stats:
            pieces = defaultdict(list)
            kept, _ = rewound_files(self._run_dir, list(stats), True, FullScan, self._scans)
            for _, scan in kept:
                for tag, curve in scan.curves.items():
                    pieces[tag].append((scan.started, sampled(curve, self._most_points)))
            self.curves = {
                t: sampled(Curve.merged(p), self._most_points) for t, p in pieces.items()
            }
            for file, (size, _) in stats.items():
                with contextlib.suppress(OSError):
                    yield from other_events(file, self._places[file], size, self._seen_tags)
            self._stats = stats
        if all(time.time() - changed > _QUIET_SECONDS for _, changed in stats.values()):
            self._scans.clear()


def other_events(path: Path, place: ReadPosition, size: int, seen_tags: set[str]) -> Iterator[Any]:
    """Yield the events from `place` on that are not just scalar points. Some points may come too.

    The first event of each tag that is not in `seen_tags` is yielded, since it has the description.
    """
    from tfruns_py.rundir.curves.bulk import read_block

    place.offset, place.is_cut_short = 0 if place.offset > size else place.offset, False
    with path.open("rb") as file:
        while place.offset < size and not place.is_cut_short:
            file.seek(place.offset)
            block = read_block(file.read(min(BLOCK_BYTES, size - place.offset)), {})
            unseen = block.curves.keys() - seen_tags if block else set()
            if block and not unseen:
                place.offset += block.size
                yield from block.other_events
                continue
            seen_tags |= unseen
            payloads = valid_payloads(file, place, place.offset + BLOCK_BYTES, size, size)
            for event in filter(None, map(parse, payloads)):
                unseen -= {value.tag for value in event.summary.value}
                yield event
                if block and not unseen:
                    break
