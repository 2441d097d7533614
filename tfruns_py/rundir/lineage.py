"""Saves and reads a run's lineage: the versions of the files that each attempt read and wrote."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from tfruns_py.common import LINEAGE, RunPaths, replacing


@dataclass(frozen=True)
class Input:
    """A file that a run read, or a folder of many files, from `Run.inputs`.

    Attributes:
        path: The path from the project's folder, or an absolute path outside it.
        size, fingerprint: The size in bytes, and a hash. None for a folder that was not measured.
        written_by: The id of the run that wrote this content, if any.

    Example:
        [each.path for each in latest_run().inputs if each.written_by]
    """

    path: str
    size: int | None
    fingerprint: str | None
    written_by: str | None


@dataclass(frozen=True)
class Version:
    """Identifies the content of a file or folder at one moment."""

    size: int
    #: Derived from the size and modification time of the file, or of all files in the folder.
    stamp: str
    #: A hash of the content. None if it was too large, or changed before it was hashed.
    content: str | None = None

    @property
    def fingerprint(self) -> str:
        return self.content or digest(self.stamp)

    def is_same(self, other: "Version") -> bool:
        if self.content and other.content:
            return self.content == other.content
        return self.stamp == other.stamp


@dataclass(frozen=True)
class Read:
    path: str
    #: None for a folder that could not be measured.
    version: Version | None
    time: float
    #: For a folder: a glob of the files that were read, such as `*/*.jpg`.
    pattern: str = ""
    #: For a folder: globs of the files to leave out, because runs write them there.
    besides: Sequence[str] = ()
    written_by: str | None = None
    #: Whether the run that wrote it did so by training, not by downloading or preparing data.
    is_checkpoint: bool = False
    #: Its path in the directory of the run that wrote it, if it was read from there.
    kept_as: str = ""
    #: Whether this run later overwrote it, as with `last.pt`. It is then not expected to last.
    is_replaced: bool = False
    #: Whether this run had saved its own file at that path, and another run overwrote it.
    is_swapped: bool = False

    @property
    def key(self) -> str:
        return f"{self.path}/{self.pattern}" if self.pattern else self.path

    @property
    def identity(self) -> tuple[str, str]:
        return self.key, self.version.fingerprint if self.version else ""


@dataclass(frozen=True)
class Written:
    path: str
    #: None if something else had overwritten the file when the run ended.
    version: Version | None
    time: float
    is_checkpoint: bool
    #: Whether it was written at its real path, not in a private workspace or the run directory.
    is_in_place: bool = True
    is_read_back: bool = False
    #: Whether the run appended to it, so that it may hold other runs' lines too.
    is_log: bool = False

    @property
    def is_own_data(self) -> bool:
        """Whether the run made this file to train on, such as a download, a split or a cache."""
        return self.is_read_back and not (self.is_checkpoint or self.is_log)


@dataclass(frozen=True)
class Lineage:
    #: None if reads were not recorded.
    reads: Sequence[Read] | None = None
    writes: Sequence[Written] = ()
    #: A few files from each folder that was read, to compare with runs that read only a few.
    samples: Sequence[Read] = ()
    #: Each glob whose files the run listed and read, such as `data/*.csv`, with those files.
    listings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    code_version: str | None = None
    #: The flags that only say where to write output.
    output_flags: Sequence[str] = ()
    #: The folders that the script created, or would have created if they were missing.
    folders: Sequence[str] = ()
    #: The project's path relative to the store, which survives a move of both, and its absolute
    #: path at the time.
    project: str = ""
    was_in: str = ""

    @property
    def lasting_reads(self) -> list[Read]:
        """The reads to compare with other runs and with today's files: those not overwritten."""
        return [read for read in self.reads or () if not read.is_replaced]

    @property
    def inputs(self) -> list[Input]:
        alike = defaultdict(list)
        for read in sorted(self.reads or (), key=lambda read: read.key):
            which = bool(read.pattern) or read.version
            alike[read.path, read.written_by, which].append(read.version)
        return [_input(path, found, writer) for (path, writer, _), found in alike.items()]

    @property
    def data_version(self) -> str | None:
        data = sorted({read.identity for read in self.lasting_reads if read.version})
        return digest(data)[:SHORT] if data else None

    def properties(self) -> dict[str, Any]:
        """Return the lineage's `prop_` columns for the runs table."""
        found = {
            "code_version": self.code_version,
            "data_version": self.data_version,
            "files_read": sorted({read.path for read in self.reads or ()}),
            "read_from": sorted({read.written_by for read in self.reads or () if read.written_by}),
        }
        return {name: value for name, value in found.items() if value}


#: How many characters of a hash are shown.
SHORT = 8


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def save_lineage(paths: RunPaths, attempt: int, lineage: Lineage) -> None:
    with replacing(paths.lineage(attempt)) as draft:
        draft.write_text(json.dumps(asdict(lineage)) + "\n")


def load_lineage(
    paths: RunPaths, problems: list[str] | None = None, latest: Lineage | None = None
) -> Lineage:
    """Combine the lineage of all attempts. `latest` is that of an attempt not yet saved.

    A damaged file is reported in `problems`.
    """
    whole = Lineage()
    for file in paths.in_meta(LINEAGE):
        try:
            whole = _joined(whole, _decoded(json.loads(file.read_bytes())))
        except (OSError, ValueError, LookupError, TypeError) as error:
            if problems is not None:
                problems.append(f"{file.name} cannot be read: {error}.")
            return Lineage()  # a partial lineage would be mistaken for a complete one
    return _joined(whole, latest) if latest else whole


def decode_writes(saved: Iterable[dict[str, Any]]) -> list[Written]:
    return [Written(**_with_version(each)) for each in saved]


def _decoded(saved: dict[str, Any]) -> Lineage:
    reads = saved["reads"] and [Read(**_with_version(each)) for each in saved["reads"]]
    samples = [Read(**_with_version(each)) for each in saved["samples"]]
    writes = decode_writes(saved["writes"])
    return Lineage(**{**saved, "reads": reads, "writes": writes, "samples": samples})


def _with_version(saved: dict[str, Any]) -> dict[str, Any]:
    return {**saved, "version": saved["version"] and Version(**saved["version"])}


def _joined(earlier: Lineage, later: Lineage) -> Lineage:
    """Combine two attempts. A file that changed between them is listed twice."""
    known = {read.identity for read in earlier.reads or ()}
    new = [read for read in later.reads or () if read.identity not in known]
    models = {each.path for each in earlier.writes if each.is_checkpoint}
    # An attempt may save its model again before it has logged a point.
    writes = [replace(w, is_checkpoint=True) if w.path in models else w for w in later.writes]
    return replace(
        later,
        reads=later.reads if earlier.reads is None else [*earlier.reads, *new],
        writes=[*earlier.writes, *writes],
        listings={**later.listings, **earlier.listings},
        folders=sorted({*earlier.folders, *later.folders}),
        output_flags=sorted({*earlier.output_flags, *later.output_flags}),
    )


def _input(path: str, versions: list[Version | None], writer: str | None) -> Input:
    """Combine the versions of one path. A folder has one for each kind of file read in it."""
    if len(known := [version for version in versions if version]) < len(versions):
        return Input(path, None, None, writer)
    fingerprint, *more = (version.fingerprint for version in known)
    size = sum(version.size for version in known)
    return Input(path, size, digest([fingerprint, *more]) if more else fingerprint, writer)
