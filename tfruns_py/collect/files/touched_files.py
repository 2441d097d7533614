"""Assigns each file that an attempt read or wrote to the whole run or to an inner run."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from tfruns_py.collect.files.file_watch import FileWatch
from tfruns_py.collect.files.written_files import is_own_version
from tfruns_py.common import How, RunPaths, Touch, saved_request
from tfruns_py.lineage import LastReads, Place, Places, as_written, began_at, changed_files
from tfruns_py.rundir import Version, Written, first_point_time


class TouchedFiles:
    def __init__(
        self,
        whole: RunPaths,
        watch: FileWatch,
        inner_runs: Mapping[RunPaths, Collection[str]],
        alive_until: float,
    ) -> None:
        """`inner_runs` has the keys of each inner run's parts and programs."""
        self.whole, self.watch, self._alive_until = whole, watch, alive_until
        self.request, self.began = saved_request(whole), began_at(whole)
        self.places = Places(whole, self.request)
        self.first_point = functools.cache(lambda run: first_point_time(run, since=self.began))
        self._run_of = {key: run for run, keys in inner_runs.items() for key in keys}
        self.touches: dict[RunPaths, list[Touch]] = defaultdict(list)
        for touch in watch.touches:
            self.touches[self.owner(touch)].append(touch)
        self._changed = self._changed_by(watch.touches, whole)
        #: For each run, what it wrote, by name.
        self.writes = {run: self._written_by(run) for run in (whole, *inner_runs)}

    def owner(self, touch: Touch) -> RunPaths:
        return next((self._run_of[key] for key in touch.owners if key in self._run_of), self.whole)

    def seen_by(self, run: RunPaths) -> list[Touch]:
        """A run's touches, and those outside any inner run, in order of time."""
        touches = (touch for owner in {self.whole, run} for touch in self.touches[owner])
        return sorted(touches, key=lambda touch: touch.time)

    def last_writer(self, place: Place, before: float) -> RunPaths | None:
        """The run, whole or inner, that last wrote a file before the given time."""
        earlier = [touch for touch in self._changed.get(place, ()) if touch.time < before]
        return self.owner(earlier[-1]) if earlier else None

    def folders(self, run: RunPaths, how: How) -> list[str]:
        own = (touch for touch in self.touches[run] if touch.how == how and not touch.pattern)
        places = (self.places.of(touch.path) for touch in own)
        return sorted({p.name for p in places if not p.file.is_relative_to(self.whole.root)})

    def shared(self) -> set[Path]:
        """The files that the script wrote where other runs may write too."""
        places = (
            self.places.of(t.path) for t in self.watch.touches if t.how not in ("read", "list")
        )
        return {place.file for place in places if not place.is_private}

    def _changed_by(self, touches: Sequence[Touch], run: RunPaths) -> dict[Place, list[Touch]]:
        return changed_files(touches, self.places, self.began, self.first_point(run))

    def _written_by(self, run: RunPaths) -> dict[str, Written]:
        found, own = {}, self.touches[run]
        reads = LastReads(self.watch.touches if run == self.whole else own, self.places)
        for place in self._changed_by(own, run) if self._run_of else self._changed:
            if (notes := self._changed.get(place)) and place.file.is_file():
                is_last = self.owner(max(notes, key=lambda touch: touch.time)) == run
                version = self._last_version(place, notes) if is_last else None
                mine = [touch for touch in notes if self.owner(touch) == run]
                found[place.name] = as_written(place, version, mine, self.first_point(run), reads)
        return found

    def _last_version(self, place: Place, notes: Sequence[Touch]) -> Version | None:
        """The file's version now. None if another run has written it since."""
        with contextlib.suppress(OSError):
            version = self.watch.hasher.of_file(place.file, place.real)
            claim = self.places.of(notes[-1].path).file
            if place.is_private or is_own_version(self.whole, claim, place.file, self._alive_until):
                return version
        return None
