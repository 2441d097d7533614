"""A run's lineage on disk: the versions of the files that each of its attempts read and wrote."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from tfruns_py.common import LINEAGE, RunPaths, replacing


@dataclass(frozen=True)
class Input:
    """A file that a run read, or a folder of many. `Run.inputs` has them.

    Example:
        [each.path for each in latest_run().inputs if each.written_by]
    """

    #: From the project's folder, unless the script gave an absolute path outside that.
    path: str
    #: In bytes. For a folder, both this and the fingerprint are None if it could not be measured.
    size: int | None
    fingerprint: str | None
    #: The id of the run that wrote this content, if one did.
    written_by: str | None


@dataclass(frozen=True)
class Version:
    """What a file or a folder held at some time."""

    size: int
    #: Stands for its size and time, or for those of all of a folder's files.
    stamp: str
    #: A hash. None if it was too large to hash, or changed before we could.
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
    #: For a folder: which of its files, as in `*/*.jpg`.
    pattern: str = ""
    #: And the patterns of those that are left out, since runs write them there.
    besides: Sequence[str] = ()
    written_by: str | None = None
    #: Whether its writer made it by training, as against by downloading or preparing data.
    is_checkpoint: bool = False
    #: Its path in its writer's run directory, if it came from there.
    kept_as: str = ""
    #: Whether the run went on to write over it, as over `last.pt`. It is then not expected to last.
    is_replaced: bool = False
    #: Whether the run had saved a file of its own there, which another run had written over.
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
    #: None if something else had written over it by the time that the run ended.
    version: Version | None
    time: float
    is_checkpoint: bool
    #: Whether it was written where others find it, as against in a private copy or the run.
    is_in_place: bool = True
    is_read_back: bool = False
    #: Whether the run appended to it, so that it may hold other runs' lines too.
    is_log: bool = False

    @property
    def is_own_data(self) -> bool:
        """Whether the run made it to train on, as it makes a download, a split or a cache."""
        return self.is_read_back and not (self.is_checkpoint or self.is_log)


@dataclass(frozen=True)
class Lineage:
    #: None if they were not recorded.
    reads: Sequence[Read] | None = None
    writes: Sequence[Written] = ()
    #: A few of the files of its folders, for a comparison with a run that read only a few.
    samples: Sequence[Read] = ()
    code_version: str | None = None
    #: The flags that say only where to write.
    output_flags: Sequence[str] = ()
    #: The folders that the script made, or made sure of.
    folders: Sequence[str] = ()
    #: The way from the store to the project, by which both are found after a move, and the
    #: project's absolute path at the time.
    project: str = ""
    was_in: str = ""

    @property
    def lasting_reads(self) -> list[Read]:
        """Those by which runs are compared, with each other and with the files as they are now."""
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
        """What the runs table has of it."""
        found = {
            "code_version": self.code_version,
            "data_version": self.data_version,
            "files_read": sorted({read.path for read in self.reads or ()}),
            "read_from": sorted({read.written_by for read in self.reads or () if read.written_by}),
        }
        return {name: value for name, value in found.items() if value}


#: The length of a hash as it is shown.
SHORT = 8


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def save_lineage(paths: RunPaths, attempt: int, lineage: Lineage) -> None:
    with replacing(paths.lineage(attempt)) as draft:
        draft.write_text(json.dumps(asdict(lineage)) + "\n")


def load_lineage(
    paths: RunPaths, problems: list[str] | None = None, latest: Lineage | None = None
) -> Lineage:
    """All of a run's attempts as one, with the `latest` if that has yet to be saved.

    A sentence on a damaged file is added to `problems`.
    """
    whole = Lineage()
    for file in paths.in_meta(LINEAGE):
        try:
            whole = _joined(whole, _decoded(json.loads(file.read_bytes())))
        except (OSError, ValueError, LookupError, TypeError) as error:
            if problems is not None:
                problems.append(f"{file.name} cannot be read: {error}.")
            return Lineage()  # a part of it would pass for the whole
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
    """A file that changed between two attempts is there twice."""
    known = {read.identity for read in earlier.reads or ()}
    new = [read for read in later.reads or () if read.identity not in known]
    models = {each.path for each in earlier.writes if each.is_checkpoint}
    # An attempt may save its model again before it has logged a point.
    writes = [replace(w, is_checkpoint=True) if w.path in models else w for w in later.writes]
    return replace(
        later,
        reads=later.reads if earlier.reads is None else [*earlier.reads, *new],
        writes=[*earlier.writes, *writes],
        folders=sorted({*earlier.folders, *later.folders}),
        output_flags=sorted({*earlier.output_flags, *later.output_flags}),
    )


def _input(path: str, versions: list[Version | None], writer: str | None) -> Input:
    """A folder has a version for each kind of file that was read in it."""
    if len(known := [version for version in versions if version]) < len(versions):
        return Input(path, None, None, writer)
    fingerprint, *more = (version.fingerprint for version in known)
    size = sum(version.size for version in known)
    return Input(path, size, digest([fingerprint, *more]) if more else fingerprint, writer)
