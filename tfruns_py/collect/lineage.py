"""Works out a run's lineage as it ends, and that of each run inside its script.

This comes before its files are gathered, while each is still where the script had it.
"""

import contextlib
import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tfruns_py.collect.earlier_files import runs_named
from tfruns_py.collect.file_watch import FileWatch
from tfruns_py.collect.written_files import is_own_version
from tfruns_py.common import RunPaths, Touch, looks_like_a_model, looks_like_data, saved_request
from tfruns_py.errors import StoreError
from tfruns_py.lineage import (
    Place,
    Places,
    Writers,
    as_written,
    began_at,
    changed_files,
    find_run,
    is_read_back,
    kept_files,
    last_reads,
    saved_code,
)
from tfruns_py.rundir import (
    Lineage,
    Read,
    Record,
    Version,
    Written,
    first_point_time,
    load_lineage,
    read_journal,
    save_lineage,
)
from tfruns_py.store import store_of
from tfruns_py.workspace import was_isolated

#: The name of a flag that may say where to write.
_OUTPUT_FLAG = re.compile(
    r"""(dir|directory|folder|path|file|filename|prefix)$
      | (^|[._-])(o|out|outputs?|save|logs?|dest|ckpt|checkpoints?|results?|root|to)$
      | (^|[._-])(run|exp|experiment|job)([._-]?(name|id))?$""",
    re.VERBOSE | re.IGNORECASE,
)


def record_lineage(
    paths: RunPaths,
    record: Record,
    watch: FileWatch,
    inner_runs: Mapping[RunPaths, Collection[str]],
    alive_until: float,
) -> set[Path]:
    """`inner_runs` has the keys of the notes that are each one's own.

    Returns the files that the script has written where other runs may too.
    """
    watch.finish()
    script = _Script(paths, record, watch, inner_runs, alive_until)
    for run in (paths, *inner_runs):
        save_lineage(
            run, len(record.earlier_attempts) if run == paths else 0, script.lineage_of(run)
        )
    return script.shared_files()


class _Script:
    """All that one attempt's processes have touched."""

    def __init__(
        self,
        paths: RunPaths,
        record: Record,
        watch: FileWatch,
        inner_runs: Mapping[RunPaths, Collection[str]],
        alive_until: float,
    ) -> None:
        self._paths, self._record, self._watch = paths, record, watch
        self._request, self._alive_until = saved_request(paths), alive_until
        self._places, self._began = Places(paths, self._request), began_at(paths)
        self._store = store_of(paths.root)
        self._run_of = {key: run for run, keys in inner_runs.items() for key in keys}
        #: A note that is no inner run's is the whole script's.
        self._touches: dict[RunPaths, list[Touch]] = defaultdict(list)
        for touch in watch.touches:
            self._touches[self._owner(touch)].append(touch)
        self._changed = changed_files(watch.touches, self._places, self._began)
        self._notes_at = {place.file: notes for place, notes in self._changed.items()}
        self._first_points: dict[RunPaths, float | None] = {}
        self._writes = {run: self._written_by(run) for run in (paths, *inner_runs)}

    def lineage_of(self, run: RunPaths) -> Lineage:
        lineage = Lineage(
            project=self._store.path_to(str(self._places.project)), was_in=str(self._places.project)
        )
        if "files" in self._request.capture:
            reads, made = self._read_by(run)
            writes, folders = [*self._writes[run].values(), *made], self._folders(run, "folder")
            named = [
                *(w.path for w in writes if w.is_checkpoint or w.is_log),
                *folders,
                *self._folders(run, "logs"),
            ]
            used = [
                *(r.path for r in reads if not r.is_replaced),
                *(w.path for w in writes if w.is_read_back and not w.is_checkpoint),
            ]
            flags = _output_flags(read_journal(run).flags, self._places.project, named, used)
            lineage = replace(
                lineage, reads=reads, writes=writes, folders=folders, output_flags=flags
            )
        so_far = load_lineage(run, latest=lineage)
        return replace(lineage, code_version=saved_code(run, so_far, is_here=True).version)

    def shared_files(self) -> set[Path]:
        places = (self._places.of(t.path) for t in self._watch.touches if t.how != "read")
        return {place.file for place in places if not place.is_private}

    def _owner(self, touch: Touch) -> RunPaths:
        return next((self._run_of[key] for key in touch.owners if key in self._run_of), self._paths)

    def _first_point(self, run: RunPaths) -> float | None:
        if run not in self._first_points:
            self._first_points[run] = first_point_time(run)
        return self._first_points[run]

    def _folders(self, run: RunPaths, how: str) -> list[str]:
        return sorted(
            {
                self._places.of(t.path).name
                for t in self._touches[run]
                if t.how == how and not t.pattern
            }
        )

    # What it wrote

    def _written_by(self, run: RunPaths) -> dict[str, Written]:
        found, own = {}, self._touches[run]
        reads = (
            last_reads(own if run != self._paths else self._watch.touches, self._places)
            if own
            else {}
        )
        for place in changed_files(own, self._places, self._began):
            notes = self._changed.get(place)
            if notes and place.file.is_file():
                mine = [touch for touch in notes if self._owner(touch) == run]
                is_last = self._owner(max(notes, key=lambda touch: touch.time)) == run
                version = self._last_version(place, notes) if is_last else None
                was_read = is_read_back(place, mine, reads)
                found[place.name] = as_written(
                    place, version, mine, self._first_point(run), was_read
                )
        return found

    def _last_version(self, place: Place, notes: Sequence[Touch]) -> Version | None:
        """None if another run has written the file since."""
        with contextlib.suppress(OSError):
            version, claimed = (
                self._watch.hasher.of_file(place.file, place.real),
                self._places.of(notes[-1].path).file,
            )
            if place.is_private or is_own_version(
                self._paths, claimed, place.file, self._alive_until
            ):
                return version
        return None

    # What it read

    def _read_by(self, run: RunPaths) -> tuple[list[Read], list[Written]]:
        """Its inputs, and the data that it made in some way that left no note, and then read."""
        shared = self._touches[self._paths] if run != self._paths else []
        touches = sorted([*shared, *self._touches[run]], key=lambda touch: touch.time)
        written = [
            (self._places.of(t.path), t) for t in touches if t.how not in ("read", "logs", "folder")
        ]
        first_writes = {
            place.file: touch.time for place, touch in reversed(written) if not touch.pattern
        }
        logs = {place.file for place, touch in written if touch.how == "append"}
        reads, made, many = dict[str, Read](), dict[str, Written](), []
        for touch in (touch for touch in touches if touch.how == "read"):
            place = self._places.of(touch.path)
            was_written = any(
                first_writes.get(path, touch.time) < touch.time
                for path in (place.file, *place.file.parents)
            )
            if touch.pattern:
                is_own = any(
                    _fits(place.file, touch.pattern, each.file / t.pattern)
                    for each, t in written
                    if t.how != "update"
                )
                many += [] if is_own else [(place, touch)]
            elif not (was_written or place.file in logs or place.name in reads):
                match self._one_read(run, place, touch):
                    case Read() as read:
                        reads[place.name] = read
                    case Written() as data:
                        made[place.name] = data
        for place, touch in sorted(many, key=lambda pair: pair[1].pattern.count("/")):
            self._add_folder(reads, place, touch)
        return sorted(reads.values(), key=lambda read: read.key), list(made.values())

    def _one_read(self, run: RunPaths, place: Place, touch: Touch) -> Read | Written | None:
        """None for what is no input: source, a table of results, and the run's own files."""
        version, modified = self._watch.version_of(touch), touch.modified / 1e9
        assert version
        rewritten = self._writes[run].get(place.name)
        if rewritten and touch.time > (self._first_point(run) or touch.time):
            return None
        read = Read(
            place.name, version, touch.time, is_replaced=bool(rewritten and rewritten.is_in_place)
        )
        if earlier := [t for t in self._notes_at.get(place.file, ()) if t.time < touch.time]:
            return self._from_inner_run(run, read, self._owner(earlier[-1]))
        if found := self._stored(place, touch):
            writer, name = found
            if writer == self._paths:
                self._paths.from_scratch.unlink(missing_ok=True)
                return None
            return replace(
                read, written_by=writer.id, is_checkpoint=True, kept_as=name, is_replaced=False
            )
        if place.file.is_relative_to(self._paths.root):
            return None
        if output := self._writers.of(place.real, version, modified):
            if self._paths.id in (output.writer.id, output.writer.inside):
                return None
            content = version.content or (output.written.version or version).content
            read = replace(read, version=replace(version, content=content))
            return replace(
                read, written_by=output.writer.id, is_checkpoint=output.written.is_checkpoint
            )
        if self._paths.source_of(place.name).exists():
            return None
        if self._began < modified <= touch.time + 1:
            if place.is_private and not _is_as_read(place.real, touch):
                return None
            if not (was_isolated(self._request) or looks_like_data(place.name)):
                return Written(place.name, version, modified, False, is_read_back=True)
            return read
        if not (guess := self._only_run_live(place, modified)):
            return read
        if guess == self._paths.id:
            return None
        return replace(read, written_by=guess, is_checkpoint=looks_like_a_model(place.name))

    def _from_inner_run(self, run: RunPaths, read: Read, writer: RunPaths) -> Read | None:
        """As when a turn of a loop finds what the last one left. To the script it is all its own."""
        written = self._writes[writer].get(read.path)
        if run == self._paths or not written:
            return None
        return replace(read, written_by=writer.id, is_checkpoint=written.is_checkpoint)

    def _stored(self, place: Place, touch: Touch) -> tuple[RunPaths, str] | None:
        """The run whose directory a file has come from, and its path there."""
        if (found := self._earlier_files.get(place.name)) and _is_as_read(found[1], touch):
            return found[0], found[1].relative_to(found[0].root).as_posix()
        if place.real.is_relative_to(self._store.root) and not place.is_private:
            for folder in (
                folder
                for folder in place.real.parents
                if folder.parent in map(self._store.folder, (False, True))
            ):
                if find_run(self._store, folder.name):
                    return RunPaths(folder), place.real.relative_to(folder).as_posix()
        return None

    def _only_run_live(self, place: Place, modified: float) -> str | None:
        """The one run that was live when a file changed, unless it had that file as an input."""
        if len(live := self._writers.live_at(modified)) != 1:
            return None
        if live[0].id in self._writers.open - {self._paths.id} and looks_like_data(place.name):
            return None
        theirs = load_lineage(live[0]).reads or ()
        is_input = any(
            r.path == place.name or (r.pattern and _fits(Path(r.path), r.pattern, Path(place.name)))
            for r in theirs
        )
        return None if is_input else live[0].id

    def _add_folder(self, reads: dict[str, Read], place: Place, touch: Touch) -> None:
        """It takes the place of its files, but for those that another run has trained."""
        folder = Path(place.name)
        members = [r for r in reads.values() if _fits(folder, touch.pattern, Path(r.key))]
        if not members:  # they were the run's own, or its source
            return
        whole = Read(
            place.name, self._watch.version_of(touch), min(r.time for r in members), touch.pattern
        )
        if is_of_one := len({(r.written_by, bool(r.kept_as)) for r in members}) == 1:
            first = members[0]
            kept_as = first.kept_as and os.path.relpath(folder, Path(first.key).parent)
            kept_as = kept_as and os.path.normpath(Path(first.kept_as).parent / kept_as)
            whole = replace(
                whole,
                written_by=first.written_by,
                is_checkpoint=first.is_checkpoint,
                kept_as=kept_as,
            )
        for member in members:
            if is_of_one or not member.is_checkpoint:
                del reads[member.key]
        reads[whole.key] = whole

    @cached_property
    def _writers(self) -> Writers:
        return Writers(self._store, self._places.project, besides=self._paths.id)

    @cached_property
    def _earlier_files(self) -> dict[str, tuple[RunPaths, Path]]:
        runs = [self._paths] if self._record.earlier_attempts else []
        with contextlib.suppress(StoreError):
            runs = [*runs_named(self._store, self._record.built_on), *runs]
        return {name: (run, file) for run in runs for name, file in kept_files(run).items()}


def _is_as_read(file: Path, read: Touch) -> bool:
    """By its time, which a copy keeps, since its secrets may have been put back."""
    with contextlib.suppress(OSError):
        return file.stat().st_mtime_ns == read.modified
    return False


def _fits(folder: Path, pattern: str, file: Path) -> bool:
    """Whether a file, or the pattern of a folder within, is among a folder's."""
    is_inside = (
        file.is_relative_to(folder)
        and len(file.parts) - len(folder.parts) == pattern.count("/") + 1
    )
    return is_inside and fnmatch.fnmatchcase(file.name, pattern.rpartition("/")[2])


def _output_flags(
    flags: Mapping[str, Any], project: Path, written: Sequence[str], used: Sequence[str]
) -> list[str]:
    """Those whose value is in the path of something that the run wrote, and of nothing it used."""

    def spellings(value: str) -> Iterator[str]:
        full = os.path.normpath(os.path.join(project, os.path.expanduser(value)))
        return (re.escape(each.lstrip("/")) for each in (full, os.path.relpath(full, project)))

    found = []
    for name, value in flags.items():
        if isinstance(value, str) and value.strip("./") and "\0" not in value:
            is_named = _OUTPUT_FLAG.search(name)
            path = re.compile(
                rf"(^|/)({'|'.join(spellings(value))})($|{'[/._-]' if is_named else '/'})"
            )
            if (
                (is_named or "/" in value)
                and any(map(path.search, written))
                and not any(map(path.search, used))
            ):
                found.append(name)
    return found
