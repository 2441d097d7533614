"""Finds which run wrote a file.

Each run's lineage lists what it wrote. To avoid opening every run, the store has a cache file with
one line per run. A run that is missing from it is read and added when needed.
"""

import contextlib
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from tfruns_py.common import OPEN, RunPaths, saved_request
from tfruns_py.lineage.names import scripts_of
from tfruns_py.lineage.outputs import modified, written_before_lineage, written_so_far
from tfruns_py.lineage.versions import Hasher, is_source, stamp_of
from tfruns_py.rundir import Version, Written, decode_writes, is_run, load_lineage, load_record
from tfruns_py.store import Store, subfolders
from tfruns_py.workspace import full_path, real_paths, was_isolated

_LIST = ".writers"
#: Smaller files may have the same content by chance.
_LEAST_DISTINCT_BYTES = 32


@dataclass(frozen=True)
class Writer:
    id: str
    scripts: Sequence[str]
    #: For a run inside a script, the id of the whole script's run.
    inside: str | None
    writes: Sequence[Written]
    folders: Sequence[str] = ()


class Output(NamedTuple):
    writer: Writer
    written: Written


def note_writer(store: Store, paths: RunPaths) -> Writer | None:
    """Add an ended run to the store's cache of writers, replacing its earlier entry."""
    try:
        record, lineage = load_record(paths), load_lineage(paths)
        project = Path(lineage.was_in or real_paths(saved_request(paths))[0])
        writes = written_before_lineage(paths, record) if lineage.reads is None else lineage.writes
        inside = record.parent if record.kind == "trial" else None
        writer = Writer(paths.id, scripts_of(record, project), inside, writes, lineage.folders)
    except (OSError, ValueError, TypeError):  # an R run, or an imported or damaged one
        writer = Writer(paths.id, [], None, [])
    if paths.is_hidden or not is_run(paths.root):
        return None
    with contextlib.suppress(OSError), (store.root / _LIST).open("ab", buffering=0) as lines:
        lines.write(f"\n{json.dumps(asdict(writer))}\n".encode())
    return writer


class Writers:
    """What a store's runs, running ones included, had written when this object was made."""

    def __init__(self, store: Store, project: Path, besides: str = "") -> None:
        self._store, self._project = store, project
        self._ended = cache(lambda run: modified(run.record))
        #: The runs that have yet to be closed.
        self.open = {note.name.removesuffix(OPEN) for note in store.work.glob(f"[!.]*{OPEN}")}
        self.by_id = dict(_listed(store.root / _LIST))
        for folder in map(store.folder, (False, True)):
            for name in subfolders(folder) - self.by_id.keys() - self.open:
                paths = RunPaths(folder / name)
                if paths.record.exists() and not paths.job.exists():
                    self.by_id |= {name: writer} if (writer := note_writer(store, paths)) else {}
        live = (self._so_far(RunPaths(store.root / name)) for name in self.open - {besides})
        self.live = {writer.id: writer for writer in live if writer}
        self._by_file: dict[Path, list[Output]] = defaultdict(list)
        self._by_content: dict[str | None, list[Output]] = defaultdict(list)
        for writer in [*self.by_id.values(), *self.live.values()]:
            for written in writer.writes:
                output = Output(writer, written)
                if written.is_in_place:
                    self._by_file[full_path(project, written.path)].append(output)
                if written.version and written.version.content:
                    self._by_content[written.version.content].append(output)

    def of(self, file: Path, version: Version, saved_at: float) -> Output | None:
        """The run that wrote this version of a file, at this path or, for a copy, at any path."""
        alike = [each for each in self.with_content(version) if _time(each) <= saved_at + 1]
        if version.size < _LEAST_DISTINCT_BYTES:
            alike = [each for each in alike if Path(each.written.path).name == file.name]
        return self.at(file, version) or max(alike, key=_time, default=None)

    def at(self, file: Path, version: Version) -> Output | None:
        """The last run that wrote this version at this very path."""
        versions = [(each, each.written.version) for each in self._by_file.get(file, ())]
        alike = [(each, own) for each, own in versions if own and own.is_same(version)]
        untouched = [pair for pair in alike if pair[1].stamp == version.stamp]
        return max((each for each, _ in untouched or alike), key=_time, default=None)

    def with_content(self, version: Version) -> list[Output]:
        return self._by_content.get(version.content, [])

    def still_there(
        self, is_wanted: Callable[[Output], bool]
    ) -> Iterator[tuple[Path, Version, Output]]:
        """The wanted outputs that are still as their runs left them."""
        for file, outputs in self._by_file.items():
            with contextlib.suppress(OSError):
                if any(map(is_wanted, outputs)):
                    version = self._version_now(file)
                    if (found := self.at(file, version)) and is_wanted(found):
                        yield file, version, found

    def _version_now(self, file: Path) -> Version:
        """A file's version. It is hashed only if it may be a run's output with a new time."""
        now = stamp_of(file)
        sizes = {own.size for each in self._by_file[file] if (own := each.written.version)}
        may_be_touched = now.size in sizes or is_source(file.name, now.size)
        return Hasher().of_file(file) if may_be_touched and not self.at(file, now) else now

    def live_at(self, moment: float) -> list[RunPaths]:
        """The runs that were running at `moment` in the project itself, not in a private copy."""
        latest = time.strftime("%Y-%m-%dT%H-%M-%SZ~", time.gmtime(max(moment, 0)))
        begun = (run for run in self._runs if run.id < latest)
        lasting = (run for run in begun if run.id in self.open or self._ended(run) >= moment)
        return [run for run in lasting if self._was_live(run, moment)]

    @cached_property
    def _runs(self) -> list[RunPaths]:
        folders = map(self._store.folder, (False, True))
        return [RunPaths(folder / name) for folder in folders for name in subfolders(folder)]

    def _was_live(self, paths: RunPaths, moment: float) -> bool:
        with contextlib.suppress(OSError, ValueError, TypeError):
            record, request = load_record(paths), saved_request(paths)
            times = [(each.start, each.end or 0) for each in record.earlier_attempts]
            times += [(record.began, record.end or time.time())] if record.began else []
            is_here = request.project == str(self._project) and not was_isolated(request)
            return is_here and any(start <= moment <= end for start, end in times)
        return False

    def _so_far(self, paths: RunPaths) -> Writer | None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            request = saved_request(paths)
            if writes := written_so_far(paths, request):
                scripts = scripts_of(load_record(paths), real_paths(request)[0])
                return Writer(paths.id, scripts, None, writes)
        return None


def _time(output: Output) -> float:
    return output.written.time


#: For each cache file that this process has read: its last line, that line's end, and its writers.
_known: dict[Path, tuple[bytes, int, dict[str, Writer]]] = {}


def _listed(file: Path) -> dict[str, Writer]:
    """The writers in a cache file. Only new lines are parsed, since a sweep asks for each run."""
    with contextlib.suppress(OSError), file.open("rb") as lines:
        last, end, writers = _known.get(file, (b"", 0, {}))
        lines.seek(end - len(last))
        if lines.read(len(last)) != last:  # the file has been replaced
            last, end, writers = b"", lines.seek(0), {}
        writers = dict(writers)  # a copy, since another thread may be reading it
        for line in (line for line in lines if line.endswith(b"\n")):
            last, end = line, end + len(line)
            with contextlib.suppress(ValueError, TypeError, LookupError):  # empty, or torn
                saved = json.loads(line)
                writers[saved["id"]] = Writer(**{**saved, "writes": decode_writes(saved["writes"])})
        _known[file] = last, end, writers
        return writers
    return {}
