"""Keeps a run from loading another run's checkpoint as if it were its own.

A *sibling* is another run of the same script that this run does not build on. A script that resumes
from any checkpoint it finds would report a sibling's model as its own. So a private copy of the
project hides those files. An absolute path avoids the copy, so the run's reads are also checked
when it ends.
"""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from tfruns_py.common import RunPaths, flatten, looks_like_data
from tfruns_py.display import notice
from tfruns_py.errors import listed
from tfruns_py.lineage import (
    CLOCK_SLACK_SECONDS,
    LOAD_FLAG,
    Checker,
    Hasher,
    Output,
    Writer,
    Writers,
    find_run,
    kept_files,
    note_writer,
    stages_of,
    stamp_of,
)
from tfruns_py.rundir import (
    Read,
    Record,
    Version,
    Written,
    deleted_files,
    load_lineage,
    load_record,
    read_journal,
)
from tfruns_py.store import Store, store_of
from tfruns_py.workspace import full_path


class Siblings:
    """Decides which files to hide from one run, and whether it read a sibling's checkpoint.

    `family` has the runs that it builds on, nearest last, and then the run itself if it is resumed.
    `named` has the paths that the user asked for, which are never hidden. With `rebuilds`, caches
    that stale siblings made from their data are hidden too.
    """

    def __init__(
        self,
        store: Store,
        project: Path,
        run_id: str,
        scripts: Collection[str],
        family: Sequence[RunPaths],
        named: Collection[str],
        rebuilds: bool = False,
    ) -> None:
        self._store, self._project, self._family, self._rebuilds = store, project, family, rebuilds
        self._writers = writers = Writers(store, project, besides=run_id)
        self._named = {full_path(project, name) for name in named}
        own = (writers.by_id.get(run.id) or note_writer(store_of(run.root), run) for run in family)
        self._ancestors = [writer for writer in own if writer]
        self._scripts = set(scripts).union(*(writer.scripts for writer in self._ancestors))
        self._ids = {run_id, *(run.id for run in family)}
        #: For each inner run in the family: the id of its whole run, and when the inner run ended.
        self._inner_run_ends = {
            writer.inside: load_record(run).end or 0
            for run in family
            if (writer := writers.by_id.get(run.id)) and writer.inside
        }

    @cached_property
    def hidden(self) -> dict[str, str | None]:
        """The files that the script must not find, each with the id of its writer if known."""
        checkpoints = self._writers.still_there(self._is_siblings_checkpoint)
        found: dict[Path, str | None] = {
            file: output.writer.id
            for file, version, output in checkpoints
            if self._is_foreign(file, version, output)
        }
        if self._rebuilds:
            found |= {file: output.writer.id for file, _, output in self._outdated_caches()}
        for file, own in self._own.items():
            with contextlib.suppress(OSError):
                is_seen = own.written.is_in_place or own.written.path not in self._kept
                if is_seen and not _has_version(own, version := stamp_of(file)):
                    version = Hasher().of_file(file)
                    other = self._writers.at(file, version)
                    if self._is_foreign(file, version, other):
                        found[file] = other and other.writer.id
        return {os.path.relpath(file, self._project): whose for file, whose in found.items()}

    @cached_property
    def withheld(self) -> dict[str, str]:
        """If the run builds on an inner run: the whole run's other checkpoints, with writers."""
        return {
            written.path: writer.id
            for writer in self._writers.by_id.values()
            if writer.inside in self._inner_run_ends or writer.id in self._inner_run_ends
            for written in writer.writes
            if written.version
            and self._is_foreign(self._file(written), written.version, Output(writer, written))
        }

    @cached_property
    def lost(self) -> dict[str, str | None]:
        """The family's files that have been overwritten, and of which no run has a copy."""
        kept = self._kept - self.withheld.keys()
        gone = {os.path.relpath(file, self._project) for file in self._own} - kept
        return {n: whose for n, whose in (self.hidden | self.withheld).items() if n in gone}

    @cached_property
    def deleted(self) -> list[str]:
        """The family's checkpoints that were deleted to free space, and that the project lacks."""
        gone = {name for run in self._family for name in deleted_files(run)}
        gone &= {own.written.path for own in self._own.values() if own.written.is_checkpoint}
        return sorted(n for n in gone if n in self.hidden or not (self._project / n).exists())

    @property
    def folders(self) -> set[str]:
        """The folders that the script creates. One is removed if all its files are hidden."""
        return {name for writer in self._siblings for name in writer.folders}

    def judge(self, paths: RunPaths, record: Record) -> Record:
        """An ended run's record, marked as failed if the run used another run's checkpoint."""
        if record.status not in ("completed", "failed"):
            return record
        why = self._why_failed(paths, record)
        if why and not record.sweep:  # a sweep prints the reason itself
            notice(why)
        message = " ".join(filter(None, [record.error_message, why]))
        return replace(record, status="failed", error_message=message) if why else record

    def _why_failed(self, paths: RunPaths, record: Record) -> str | None:
        """The error message, if the run read another run's file or needed a hidden one."""
        is_evaluation, reads = record.kind == "evaluation", load_lineage(paths).reads or ()
        error = record.error_message or ""
        flags = read_journal(paths).flags
        loads = {name: value for name, value in flags.items() if LOAD_FLAG.search(name)}
        wanted = {full_path(self._project, name) for name in files_named(loads, [], self._project)}

        def is_meant(read: Read) -> bool:
            """Whether the read was intended, as of data, or a teacher model that a flag names."""
            is_named = not wanted.isdisjoint((file := self._file(read), *file.parents))
            return not is_evaluation and (is_named or looks_like_data(read.path))

        foreign = {
            read.path: read.written_by
            for read in reads
            if read.is_swapped or (self._was_foreign(read) and not is_meant(read))
        }
        if foreign and record.status == "completed":
            if is_evaluation:
                return f"It read {_whose(foreign)}, so its numbers are not run {record.parent}'s."
            advice = "Rerun it, and it will not find that file."
            if any(map(os.path.isabs, foreign)):
                advice = "Give each run a path of its own, or one in the project."
            return f"It read {_whose(foreign)}, so its numbers are not its own. {advice}"
        has_a_model = any(read.written_by in self._ids and read.is_checkpoint for read in reads)
        if is_evaluation and (self.lost or self.deleted) and not has_a_model:
            lost = f"Run {record.parent} did not keep a file that is now {_whose(self.lost)}."
            if self.deleted:
                lost = f"Run {record.parent} no longer has the deleted {listed(self.deleted, 3)}."
            return lost if error else f"It read no checkpoint. {lost}"
        unseen = self.hidden | self.withheld
        missed = {name: whose for name, whose in unseen.items() if Path(name).name in error}
        why = "since another run's checkpoint is hidden unless that run is its parent"
        return f"It did not find {_whose(missed)}, {why}." if missed else None

    @cached_property
    def _kept(self) -> set[str]:
        """The files whose latest version the family has kept a copy of."""
        kept: set[str] = set()
        for run in self._family:
            kept -= {written.path for written in load_lineage(run).writes}
            kept |= kept_files(run).keys()
        return kept

    @cached_property
    def _own(self) -> dict[Path, Output]:
        """The family's last write to each path, except logs, to which many runs append."""
        scripts = self._ids - self._inner_run_ends.keys()
        inner = (writer for writer in self._writers.by_id.values() if writer.inside in scripts)
        outputs = [Output(w, each) for w in (*self._ancestors, *inner) for each in w.writes]
        return {
            self._file(output.written): output
            for output in sorted(outputs, key=lambda output: output.written.time)
            if self._is_ours(output) and not output.written.is_log
        }

    @cached_property
    def _inputs(self) -> dict[Path, Version]:
        """The files that the family has read before, which the run may read again."""
        reads = (read for run in self._family for read in load_lineage(run).lasting_reads)
        return {self._file(read): read.version for read in reads if read.version}

    def _file(self, noted: Read | Written) -> Path:
        return full_path(self._project, noted.path)

    def _is_ours(self, output: Output) -> bool:
        writer = output.writer
        if writer.id in self._inner_run_ends:
            return output.written.time <= self._inner_run_ends[writer.id]
        return writer.id in self._ids or writer.inside in self._ids - self._inner_run_ends.keys()

    def _is_siblings(self, output: Output | None) -> bool:
        has_our_script = output and self._scripts & {*output.writer.scripts}
        return bool(output and has_our_script and not self._is_ours(output))

    def _is_siblings_checkpoint(self, output: Output | None) -> bool:
        """Whether a sibling wrote this at a path where any sibling has saved a checkpoint."""
        if not (output and self._is_siblings(output)):
            return False
        return output.written.is_checkpoint or output.written.path in self._checkpoint_paths

    @cached_property
    def _siblings(self) -> list[Writer]:
        return [each for each in self._writers.by_id.values() if self._scripts & {*each.scripts}]

    @cached_property
    def _checkpoint_paths(self) -> set[str]:
        return {w.path for writer in self._siblings for w in writer.writes if w.is_checkpoint}

    def _outdated_caches(self) -> Iterator[tuple[Path, Version, Output]]:
        """The data that stale siblings wrote after reading an input, so not their downloads."""
        checker = Checker(self._project)

        def is_wanted(output: Output) -> bool:
            paths = self._is_siblings(output) and find_run(self._store, output.writer.id)
            if not paths or output.written.is_checkpoint or output.written.is_log:
                return False
            until = output.written.time + CLOCK_SLACK_SECONDS
            is_derived = any(read.time < until for read in stages_of(paths.root)[0].reads)
            return is_derived and bool(checker.changes(paths.root).trained)

        return self._writers.still_there(is_wanted)

    def _is_foreign(self, file: Path, version: Version, output: Output | None) -> bool:
        """Whether the run must not use this version of a file. `output` says which run wrote it."""
        if own := self._own.get(file):
            matters = own.written.is_checkpoint or self._is_siblings(output)
            return matters and not _has_version(own, version)
        is_asked_for = not self._named.isdisjoint((file, *file.parents))
        if is_asked_for or (file in self._inputs and self._inputs[file].is_same(version)):
            return False
        return self._is_siblings_checkpoint(output)

    def _was_foreign(self, read: Read) -> bool:
        file, name = self._file(read), read.written_by or ""
        if not read.version or (read.kept_as and read.written_by in self._ids):
            return False
        is_a_copy = any(map(self._is_ours, self._writers.with_content(read.version)))
        if is_a_copy and file not in self._own:
            return False
        writer = self._writers.by_id.get(name) or self._writers.live.get(name)
        written = Written(read.path, read.version, 0, read.is_checkpoint)
        return self._is_foreign(file, read.version, Output(writer, written) if writer else None)


def files_named(flags: Mapping[str, Any], command: Sequence[str], project: Path) -> Iterator[str]:
    """The files that flags or arguments name, and the folders that they name as a checkpoint."""
    pairs = [*flatten(flags).items(), *pairwise(command)]
    pairs += [(name, value) for name, _, value in (word.partition("=") for word in command)]
    for name, given in pairs:
        for value in given if isinstance(given, list) else [given]:
            path = os.path.expanduser(str(getattr(value, "text", value)))
            file = os.path.join(project, path)
            is_there = os.path.exists if LOAD_FLAG.search(name) else os.path.isfile
            if path.strip("./") and is_there(file):
                yield os.path.relpath(file, project)


def _has_version(own: Output, version: Version) -> bool:
    return bool(own.written.version and own.written.version.is_same(version))


def _whose(files: Mapping[str, str | None]) -> str:
    """Such as `'best.pt' of run 2026-…-k3f9`."""
    writers = sorted({whose for whose in files.values() if whose})
    source = f"of run {', '.join(writers[:3])}" if writers else "as something else has written it"
    return f"{listed(sorted(files), 3)} {source}"
