"""The names of a run's files, which no other module spells out, and atomic writes to them."""

from __future__ import annotations

import json
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Union

from tfruns_py.display import notice

StrPath = Union[str, os.PathLike[str]]
RUN_DIR_VARIABLE, _FOLDERS_VARIABLE = "TFRUNS_RUN_DIR", "TFRUNS_FOLDERS"
#: A store's folder for archived runs, and its file that logs each change to a run's record.
ARCHIVE, CHANGE_LOG = "archive", ".changes"
#: A store's folder for temporary files of live runs, and the suffix of a run's `open_note` there.
WORK, OPEN = ".work", ".open"
#: A store's SQLite index. The names of SQLite's side files start with this too.
INDEX = "runs.db"
META = "tfruns.d"
#: The folder in `META` for the event files of printed numbers.
PRINTED = "printed"
#: TensorBoard takes any file with this in its name for an event file.
EVENTS = "tfevents"
RANK_FOLDER = re.compile(r"rank_(\d+)")
#: The libraries whose metrics we write as events, each in its own folder below the run's logs.
#: Trainers come first, then the trackers to which they forward their metrics.
REPORTING_LIBRARIES = ("transformers", "lightning", "xgboost", "lightgbm", "wandb", "mlflow")
_PARENT = "^"  # stands for ".." among the saved source
LABELS = re.compile(r"labels\.\d+\.\w+\.json")
JOURNAL = re.compile(r"journal\.\d+\.jsonl")
EVALUATION = re.compile(r"evaluation\.\d+\.\w+\.json")
LINEAGE = re.compile(r"lineage\.\d+\.json")
#: The temporary name that `replacing` gives to a record, a labels file or an evaluation.
DRAFT = re.compile(r"\.[0-9a-f]{8}\.(run|labels|evaluation)\..+")
_CHANGES_BY_RUN = re.compile(
    r"""(?<!\d)(
        version_\d+
      | 1\d{9,18}(\.\d+)?                                   # seconds since 1970
      | 20\d\d[-_.]?[01]\d[-_.]?[0-3]\d                     # a date,
        ([-_T ]?\d\d([-_:.]?\d\d){1,2}([-_.]\d{3,})?Z?)?    # perhaps with a time
      | ([A-Z][a-z]{2}\d\d_)?\d\d[-:]\d\d[-:]\d\d           # a time, as in PyTorch's default
    )(?!\d)""",
    re.VERBOSE,
)


@lru_cache(maxsize=64)  # reading a run asks for the same few paths many times
def _joined(folder: Path, name: str) -> Path:
    return folder / name


class _InMeta:
    """An attribute of `RunPaths` that gives the path of a file in the run's `META` folder."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, paths: RunPaths, owner: object) -> Path:
        return _joined(paths.meta, self._name)


class _Root(NamedTuple):
    root: Path


class RunPaths(_Root):
    """The path of each file that we keep in a run directory."""

    record = _InMeta("run.json")
    request = _InMeta("request.json")
    #: The job and its source snapshot, until the run ends. Only the run's owner can read them.
    job, snapshot = _InMeta(".job.json"), _InMeta(".snapshot.tar")
    #: The job file is renamed to this to start or cancel the run, so only one of the two happens.
    taken_job = _InMeta(".taken-job.json")
    #: The time span of earlier attempts, until the resumed script reads a file written in it.
    from_scratch = _InMeta(".from-scratch")
    #: The files that the run's processes have read and written, until the run is closed.
    touches = _InMeta(".touches")
    #: The id of the last attempt, if that attempt was split off as a run of its own.
    last_attempt = _InMeta(".last-attempt")
    environment = _InMeta("environment.json")
    source = _InMeta("source")
    #: Holds a folder for each inner run, while the script runs.
    parts = _InMeta("parts")
    output = _InMeta("output.txt")
    heartbeat = _InMeta("heartbeat")
    #: Asks the launcher to stop the run. Its dot keeps it from being uploaded.
    stop_request = _InMeta(".stop")
    #: The secrets that the script has found, while the run lasts. Only its owner can read it.
    secrets = _InMeta(".secrets")
    #: Lists the run's private files, and the positions of secrets in its other files.
    privacy = _InMeta("privacy.jsonl")
    #: Exists if a write has failed. It is empty, so that it can be created on a full disk.
    write_failed = _InMeta("write_failed")
    #: What Slurm and the launcher printed. The script's output is not in it.
    job_log = _InMeta("job.txt")
    #: What the launcher of a detached run printed. A sweep keeps it with its first run.
    launcher_log = _InMeta("launcher.txt")
    #: Each curve's last, least and greatest value, so that a query need not fetch event files.
    outlines = _InMeta("results.json")
    #: While this empty file is there, `outlines` is read in place of the event files.
    use_outlines = _InMeta(".use_outlines")
    #: The list of the run's files, in a store that fetches them only when they are needed.
    manifest = _InMeta("mirror")
    #: A run directory for each later evaluation whose results have joined this run's.
    evaluations = _InMeta("evaluations")
    #: Files of a run that was written by R's tfruns.
    r_properties, r_source = _InMeta("properties"), _InMeta("source.tar.gz")

    @property
    def id(self) -> str:
        return self.root.name

    @property
    def meta(self) -> Path:
        return _joined(self.root, META)

    @property
    def store_root(self) -> Path:
        return self.root.parents[1] if self.root.parent.name == ARCHIVE else self.root.parent

    @property
    def is_hidden(self) -> bool:
        """Whether the store leaves this run out of listings, as it does a running evaluation."""
        return self.id.startswith(".")

    @property
    def open_note(self) -> Path:
        """A file that exists until the run's files are gathered. A live launcher touches it."""
        return self.store_root / WORK / f"{self.id}{OPEN}"

    def at(self, root: Path) -> RunPaths:
        """The paths of another run directory in the same store, or inside this one."""
        return RunPaths(root)

    def evaluation(self, nanoseconds: int, tiebreak: str) -> Path:
        return self.meta / f"evaluation.{nanoseconds:020}.{tiebreak}.json"

    def labels(self, nanoseconds: int, tiebreak: str) -> Path:
        return self.meta / f"labels.{nanoseconds:020}.{tiebreak}.json"

    def lineage(self, attempt: int) -> Path:
        return self.meta / f"lineage.{attempt:04}.json"

    def in_meta(self, pattern: re.Pattern[str]) -> list[Path]:
        """The files in the `META` folder whose names match `pattern`, sorted by name."""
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
        """A folder in which each run that writes to `file` touches a file named by its id."""
        return self.root.parent / ".writing" / f"{zlib.crc32(os.fsencode(file)):08x}"

    def claimants(self, file: str | Path) -> dict[str, float]:
        """When each run last opened `file` for writing, by run id."""
        with suppress(OSError):
            return {claim.name: claim.stat().st_mtime for claim in self.claims(file).iterdir()}
        return {}


class Folder:
    """Holds a folder open, to find its new path if it or a parent folder is renamed."""

    def __init__(self, path: StrPath) -> None:
        self._first = self._now = Path(path)
        self._descriptor = self._inode = -1
        if not os.path.exists(path):  # it was renamed, so follow the launcher's open descriptor
            link = json.loads(os.environ.get(_FOLDERS_VARIABLE, "{}")).get(str(path), "")
            self._now = Path(os.path.realpath(link)) if os.path.exists(link) else self._now
        with suppress(OSError):  # as on Windows, where a folder in use cannot be renamed
            self._descriptor = os.open(self._now, os.O_RDONLY)
            self._inode = os.fstat(self._descriptor).st_ino

    @property
    def path(self) -> Path:
        if self._descriptor >= 0 and not self._is_at(self._now):
            with suppress(OSError):
                if self._is_at(found := _path_of(self._descriptor)):
                    self._now = found
        return self._now

    def moved(self, path: Path) -> Path:
        """The new location of `path`, if it lies in the folder that was renamed."""
        old, new = self._first, self.path
        return path if new is old else moved(path, *renamed_folder(old, new))

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def _is_at(self, path: Path) -> bool:
        try:
            return os.stat(path).st_ino == self._inode
        except OSError:
            return False

    @staticmethod
    def variable(*folders: Folder) -> dict[str, str]:
        """An environment variable by which a child process finds renamed folders, on Linux."""
        links = {str(f._first): f"/proc/{os.getpid()}/fd/{f._descriptor}" for f in folders}
        return {_FOLDERS_VARIABLE: json.dumps(links)}


def renamed_folder(old: Path, new: Path) -> tuple[Path, Path]:
    """The old and new path of a renamed folder, given the old and new path of something in it."""
    while old.name == new.name and old != new and not old.parent.exists():
        old, new = old.parent, new.parent
    return old, new


def moved(path: Path, old: Path | str, new: Path | str) -> Path:
    """Where `path` is if the folder `old` becomes `new`."""
    return Path(new, path.relative_to(old)) if path.is_relative_to(old) else path


def _path_of(descriptor: int) -> Path:
    if sys.platform == "darwin":
        import fcntl

        return Path(os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).strip(b"\0")))
    return Path(os.readlink(f"/proc/self/fd/{descriptor}"))


class LiveRunPaths(RunPaths):
    """The paths of a live run. They stay right if the project's folder is renamed."""

    folder: Folder

    @classmethod
    def of(cls, root: Path, folder: Folder | None = None) -> LiveRunPaths:
        paths = cls(root)
        paths.folder = folder or Folder(root)
        return paths

    @property
    def root(self) -> Path:
        return self.folder.moved(self[0])

    def at(self, root: Path) -> RunPaths:
        return self.of(root, self.folder)


def belongs_to_store(path: str, store: Path) -> bool:
    """Whether an absolute path is one of a store's own files, or lies in one of its runs.

    Other files in the store's folder are the user's: a script may write its output there too.
    """
    folder = os.path.join(store, "")
    if not path.startswith(folder):
        return path == str(store)  # which `tempfile` opens, to make a nameless file there
    name, _, rest = path.removeprefix(folder).partition(os.sep)
    return os.path.isdir(store / name / META) if rest else name.startswith((".", INDEX))


def without_stamps(name: str) -> str:
    """A log folder's name without the timestamps and version numbers that differ at each start."""
    return _CHANGES_BY_RUN.sub("", name)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block succeeds."""
    draft = path.with_name(f".{os.urandom(4).hex()}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_failed(paths: RunPaths, what: str, error: OSError) -> None:
    """Mark the run as incomplete after a failed write, and warn the first time."""
    try:
        paths.write_failed.touch(exist_ok=False)
    except FileExistsError:
        return
    except OSError:
        pass
    notice(f"Could not record {what}, and may miss more: {error}")
