"""Decides which of the files that a script read are inputs, and which run wrote each."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tfruns_py.collect.files.earlier_files import runs_named
from tfruns_py.collect.files.touched_files import TouchedFiles
from tfruns_py.common import (
    CONFIG_ENDINGS,
    WRITES,
    RunPaths,
    Touch,
    is_owners_alone,
    looks_like_a_model,
    looks_like_data,
)
from tfruns_py.errors import StoreError
from tfruns_py.lineage import (
    Place,
    Writers,
    find_run,
    fits,
    kept_files,
    looks_like_data_or_cache,
    looks_like_results,
)
from tfruns_py.rundir import Lineage, Read, Record, Written, load_lineage
from tfruns_py.store import store_of
from tfruns_py.workspace import was_isolated

_MOST_SAMPLES, _LONGEST_PASSWORD = 25, 256


class Inputs:
    def __init__(self, files: TouchedFiles, record: Record) -> None:
        self._files, self._record = files, record
        self._whole, self._store = files.whole, store_of(files.whole.root)

    def of(self, run: RunPaths) -> Lineage:
        """A run's inputs. `writes` has the data that it wrote unseen by our hooks, then read.

        An inner run also gets the files that the script read outside any inner run.
        """
        files = self._files
        noted = [(files.places.of(touch.path), touch) for touch in files.seen_by(run)]
        written = [(place, touch) for place, touch in noted if touch.how in WRITES]
        first_writes = {place.file: t.time for place, t in reversed(written) if not t.pattern}
        logs = {place.file for place, touch in written if touch.how == "append"}

        reads, made, folders = dict[str, Read](), dict[str, Written](), []
        for place, touch in noted:
            if touch.how != "read" or place.file in logs:
                continue
            if touch.pattern:
                folders.append((place, touch))
            elif touch.rival:
                reads |= self._swapped(run, place, touch)
            elif place.name not in reads and not _is_read_back(place, touch, first_writes):
                match self._classify(run, place, touch):
                    case Read() as read:
                        reads[place.name] = read
                    case Written() as data:
                        made[place.name] = data
        singles, own = dict(reads), [p.file / t.pattern for p, t in written if t.how != "update"]
        for place, touch in sorted(folders, key=lambda pair: pair[1].pattern.count("/")):
            self._gather_in_folder(reads, place, touch, own)
        samples = [read for key, read in singles.items() if key not in reads]
        return Lineage(
            sorted(reads.values(), key=lambda read: read.key),
            list(made.values()),
            samples=samples[:_MOST_SAMPLES],
        )

    def _classify(self, run: RunPaths, place: Place, touch: Touch) -> Read | Written | None:
        """Classify a file that was read. None for source, a results table or the run's own."""
        files, rewritten = self._files, self._files.writes[run].get(place.name)
        if rewritten and self._holds_results(run, place, touch):
            return None
        is_replaced = bool(rewritten and rewritten.is_in_place)
        read = Read(place.name, files.watch.version_of(touch), touch.time, is_replaced=is_replaced)

        if inner := files.last_writer(place, before=touch.time):  # such as a loop's earlier turn
            left = files.writes[inner].get(place.name) if run != self._whole else None
            return left and replace(read, written_by=inner.id, is_checkpoint=left.is_checkpoint)
        if stored := self._stored(place, touch):
            writer, name = stored
            if writer == self._whole:
                self._whole.from_scratch.unlink(missing_ok=True)
                return None
            read = replace(read, written_by=writer.id, kept_as=name)
            return replace(read, is_checkpoint=True, is_replaced=False)
        if place.file.is_relative_to(self._whole.root):
            return None
        found = self._with_writer(read, place, touch)
        if isinstance(found, Read) and found.written_by and _is_training_state(found, rewritten):
            return replace(found, is_checkpoint=True)
        return found

    def _with_writer(self, read: Read, place: Place, touch: Touch) -> Read | Written | None:
        """Like `_classify`, for a file that does not come from a run's directory."""
        version, modified = read.version, touch.modified / 1e9
        assert version
        if output := self._writers.of(place.real, version, modified):
            writer, written = output
            if self._whole.id in (writer.id, writer.inside):
                return None
            content = version.content or (written.version or version).content
            read = replace(read, version=replace(version, content=content))
            return replace(read, written_by=writer.id, is_checkpoint=written.is_checkpoint)
        if not os.path.isabs(place.name) and self._whole.source_of(place.name).exists():
            return None
        if version.size < _LONGEST_PASSWORD and self._is_private(place):
            read = replace(read, version=replace(version, content=None))
        if self._files.began < modified <= touch.time + 1:  # while this attempt ran
            if place.is_private and not _is_version_read(place.real, touch):
                return None
            if was_isolated(self._files.request) or looks_like_data(place.name):
                return read
            return Written(place.name, version, modified, is_checkpoint=False, is_read_back=True)
        if not (guess := self._only_run_live(place, modified)):
            return read
        if guess == self._whole.id:
            return None
        return replace(read, written_by=guess, is_checkpoint=looks_like_a_model(place.name))

    def _is_private(self, place: Place) -> bool:
        """Whether a file is private, so that its hash would let other users guess its content.

        A config file is hashed with its secrets masked, so it does not count.
        """
        with contextlib.suppress(OSError):
            project = self._files.places.project
            is_config = place.name.lower().endswith(CONFIG_ENDINGS)
            return not is_config and is_owners_alone(self._whole, place.real, project)
        return False

    def _holds_results(self, run: RunPaths, place: Place, touch: Touch) -> bool:
        """Whether a file that the run read and then wrote is a table of results that it adds to."""
        is_late = touch.time > (self._files.first_point(run) or touch.time)
        may_be_results = is_late or looks_like_results(place.name)
        return may_be_results and not looks_like_a_model(place.name)

    def _swapped(self, run: RunPaths, place: Place, touch: Touch) -> dict[str, Read]:
        """The read, if the run loaded its checkpoint after another run had overwritten it."""
        own = self._files.writes[run].get(place.name)
        if not own or looks_like_data(place.name) or looks_like_results(place.name):
            return {}
        if not (own.is_checkpoint or self._files.first_point(run) is None):
            return {}
        read = Read(place.name, self._files.watch.version_of(touch), touch.time, is_replaced=True)
        read = replace(read, written_by=touch.rival, is_checkpoint=True, is_swapped=True)
        return {place.name: read}

    def _stored(self, place: Place, touch: Touch) -> tuple[RunPaths, str] | None:
        """The run whose directory a file comes from, and the file's path there."""
        if found := self._earlier_files.get(place.name):
            run, file = found
            if _is_version_read(file, touch):
                return run, file.relative_to(run.root).as_posix()
        places = [self._store.folder(archived) for archived in (False, True)]
        for folder in () if place.is_private else place.real.parents:
            if folder.parent in places and find_run(self._store, folder.name):
                return RunPaths(folder), place.real.relative_to(folder).as_posix()
        return None

    def _only_run_live(self, place: Place, modified: float) -> str | None:
        """The only run that was running when a file changed, unless the file was its input."""
        if len(live := self._writers.live_at(modified)) != 1:
            return None
        [run] = live
        if run.id in self._writers.open - {self._whole.id} and looks_like_data(place.name):
            return None
        for read in load_lineage(run).reads or ():
            if read.path == place.name or fits(Path(read.path), read.pattern, Path(place.name)):
                return None
        return run.id

    def _gather_in_folder(
        self, reads: dict[str, Read], place: Place, touch: Touch, own: Sequence[Path]
    ) -> None:
        """Replace a folder's files in `reads` by the folder. Checkpoints of mixed origin stay too.

        Files named like the run's `own` outputs, apart from numbers, are left out of the folder's
        hash.
        """
        folder = Path(place.name)
        members = [r for r in reads.values() if fits(folder, touch.pattern, Path(r.key))]
        if not members:  # they were the run's own, or its source
            return
        first = min(members, key=lambda read: read.time)
        whole = Read(place.name, self._files.watch.version_of(touch), first.time, touch.pattern)
        names = {file.name for file in own if fits(place.file, touch.pattern, file)}
        if besides := _patterns_of(names, [Path(read.key).name for read in members]):
            with contextlib.suppress(OSError):
                hasher, whole = self._files.watch.hasher, replace(whole, version=None)
                now = hasher.of_folder(place.file, touch.pattern, besides, place.real, touch.time)
                whole = replace(whole, version=now, besides=besides)
        if is_of_one := len({(read.written_by, bool(read.kept_as)) for read in members}) == 1:
            whole = replace(whole, written_by=first.written_by, is_checkpoint=first.is_checkpoint)
        if is_of_one and first.kept_as:
            way_up = os.path.relpath(folder, Path(first.key).parent)
            whole = replace(whole, kept_as=os.path.normpath(Path(first.kept_as).parent / way_up))
        for member in members:
            if is_of_one or not member.is_checkpoint:
                del reads[member.key]
        reads[whole.key] = whole

    @cached_property
    def _writers(self) -> Writers:
        return Writers(self._store, self._files.places.project, besides=self._whole.id)

    @cached_property
    def _earlier_files(self) -> dict[str, tuple[RunPaths, Path]]:
        """The kept files of the runs that this one builds on, and of its own earlier attempts."""
        runs = [self._whole] if self._record.earlier_attempts else []
        with contextlib.suppress(StoreError):
            runs = [*runs_named(self._store, self._record.built_on), *runs]
        return {name: (run, file) for run in runs for name, file in kept_files(run).items()}


def _is_training_state(read: Read, rewritten: Written | None) -> bool:
    """Whether the run loaded a file and saved it with new content, as it does a checkpoint."""
    now = rewritten.version if rewritten else None
    is_data = looks_like_data_or_cache(read.path)
    return bool(now and read.version and not read.version.is_same(now)) and not is_data


def _is_read_back(place: Place, read: Touch, first_writes: Mapping[Path, float]) -> bool:
    """Whether the run had written this file, or a folder above it, before."""
    times = (first_writes.get(path, read.time) for path in (place.file, *place.file.parents))
    return min(times) < read.time


def _is_version_read(file: Path, read: Touch) -> bool:
    """Whether `file` is the version that was read. Compares times, as unmasking changes content."""
    with contextlib.suppress(OSError):
        return file.stat().st_mtime_ns == read.modified
    return False


def _patterns_of(names: Iterable[str], others: Sequence[str]) -> list[str]:
    """A glob for each name, as `preds_*.csv` for `preds_1.csv`, unless that matches `others`."""
    patterns = {name: re.sub(r"\d+", "*", name) for name in names}
    return sorted({name if fnmatch.filter(others, own) else own for name, own in patterns.items()})
