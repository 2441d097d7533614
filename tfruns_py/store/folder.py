"""A store of runs in a local folder. Every other kind of store is a subclass of this one.

The store can tell what has changed without listing its folder. Whoever writes a run's record adds
the run's id to the change log. Changes made by hand show in the folder's timestamps. Creating a run
changes those too, so the log also gets the timestamps from before and after. If these log lines
lead from the last seen timestamps to the current ones, nothing else has changed.
"""

import contextlib
import glob
import json
import os
import random
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from tfruns_py.common import ARCHIVE, CHANGE_LOG, WORK, RunPaths, replacing
from tfruns_py.errors import StoreError
from tfruns_py.rundir import (
    Record,
    State,
    announce_change,
    changing,
    folder_version,
    look_at,
    still_waiting,
)
from tfruns_py.workers import MOST_WORKERS

#: Says whether a file is wanted, given its path in a run.
Wanted = Callable[[str], bool]
#: By run id: a text that changes if the run is replaced by another with that id.
Versions = Mapping[str, str]
_ID_LETTERS = "abcdefghijkmnpqrstuvwxyz23456789"  # without look-alikes such as l and 1
# A run that is renamed by hand during another run's `mkdir` goes unnoticed. So after this long, the
# folder is listed once, even if the log explains its timestamps.
_TRUSTED_SECONDS = 600


class Changes(NamedTuple):
    """What has changed in a store since the last call of `changes_since`."""

    #: Pass this to the next call. An empty bookmark means the beginning.
    bookmark: str
    #: The ids in the change log. None if the log was lost, so that any run may have changed.
    announced: set[str] | None
    #: Whether runs may have been added or removed without a line in the log.
    must_list: bool


class _Bookmark(NamedTuple):
    folder_times: str = ""
    #: Since when those timestamps have been explained by the log alone, with no listing.
    trusted_since: float = 0
    #: The last log line read, and its offset. Lines are unique, so a replaced log is noticed.
    line: str = ""
    offset: int = 0


@dataclass(frozen=True)
class Store:
    """A set of run directories in `root`. For a store in S3, they are local copies."""

    root: Path
    #: Whether a run goes into the index as it ends. If not, the next query puts it there.
    indexes_ended_runs: ClassVar[bool] = True
    #: How many processes may share the reading or importing of many runs.
    most_workers: ClassVar[int] = MOST_WORKERS

    @property
    def change_log(self) -> Path:
        return self.root / CHANGE_LOG

    @property
    def work(self) -> Path:
        """The folder for temporary files of live runs, such as workspaces."""
        return self.root / WORK

    def folder(self, archived: bool = False) -> Path:
        return self.root / ARCHIVE if archived else self.root

    def name(self, archived: bool = False) -> str:
        """Return the store's name for messages."""
        return str(self.folder(archived))

    def short_name(self) -> str:
        """Return a short name for messages, such as `tfruns/` inside the working folder."""
        with contextlib.suppress(ValueError):
            if not (relative := os.path.relpath(self.root)).startswith(".."):
                return relative + os.sep
        return self.name() + os.sep

    def path_to(self, folder: str) -> str:
        """Return a path to another folder that stays valid if it is moved along with the store."""
        is_on_same_drive = Path(folder).drive == self.root.drive
        return os.path.relpath(folder, self.root) if is_on_same_drive else folder

    def shares_run_dirs_with(self, host: str | None) -> bool:
        """Whether a process on that host sees the same run directories as this one."""
        return True

    def has_latest(self, run_dir: Path) -> bool:
        """Whether the local directory is sure to have every change to the run."""
        return True

    def is_taken(self, run_id: str) -> bool:
        """Whether a run already has this id. Call `fetch_names` first."""
        return os.path.lexists(self.root / run_id)

    def address(self) -> tuple[str, ...] | None:
        """Return what identifies the store on every machine. None for a local folder."""
        return None

    def create(self) -> None:
        with contextlib.suppress(FileExistsError):
            self.root.mkdir(parents=True)
            (self.root / ".gitignore").write_text("*\n")

    def new_run_dir(self, start: float, is_hidden: bool = False) -> RunPaths:
        self.create()
        while True:
            paths = RunPaths(self.root / ("." * is_hidden + new_id(start)))
            with contextlib.suppress(FileExistsError):
                _make_run_dir(paths)
                return paths

    def changes_since(self, bookmark: str, archived: bool) -> Changes:
        last = _Bookmark(*json.loads(bookmark or "[]"))
        return _read_changes(self.folder(archived), self.change_log, last)

    def versions(self, archived: bool) -> Versions:
        """List the folders that may be runs, each with its version."""
        folder = self.folder(archived)
        return {name: folder_version(f"{folder}/{name}") for name in subfolders(folder)}

    def listed_versions(self, archived: bool) -> Versions:
        """Return the versions that `states` needs. A local folder needs none."""
        return {}

    def states(self, run_dirs: list[Path], versions: Versions, reread: bool) -> list[State | None]:
        """Call `look_at` on each run. `reread` fetches even the runs that are up to date."""
        return list(map(look_at, run_dirs))

    def still_waiting(self, archived: bool, notes: Mapping[str, str]) -> Iterable[str]:
        """Return the ids of the unchanged queued runs, given each one's `State.waiting`."""
        return still_waiting(self.folder(archived), notes)

    def move(self, run_dir: Path, to_archive: bool) -> None:
        """Move a run into the archive or out of it, by one rename."""
        target = self.folder(to_archive) / run_dir.name
        target.parent.mkdir(exist_ok=True)
        if run_dir.is_symlink():  # a relative symlink would break if it were moved
            target.symlink_to(run_dir.resolve())
            run_dir.unlink()
        else:
            run_dir.rename(target)
        announce_change(RunPaths(target))

    def delete(self, run_dirs: list[Path]) -> None:
        """Delete archived runs. Each is first moved away, so none is ever seen half deleted."""
        hidden = self.work / "purged"
        ours = [hidden / f"{run_dir.name}.{os.urandom(4).hex()}" for run_dir in run_dirs]
        for run_dir, place in zip(run_dirs, ours, strict=True):
            hidden.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                run_dir.rename(place)
            for left in self.work.glob(f"{glob.escape(run_dir.name)}.*"):  # from a killed launcher
                shutil.rmtree(left, ignore_errors=True)
            shutil.rmtree(self.work / run_dir.name, ignore_errors=True)
        shutil.rmtree(hidden, ignore_errors=True)  # another process may be deleting it too
        if any(map(os.path.lexists, ours)):
            raise StoreError(
                f"The runs are out of the archive, but some of their files could not be deleted."
                f" They are in {hidden}."
            )

    def delete_files(self, run_dir: Path, names: Sequence[str]) -> None:
        """Delete some of a run's files, and the folders that this leaves empty."""
        with changing(RunPaths(run_dir)):
            for name in names:
                (run_dir / name).unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    os.removedirs((run_dir / name).parent)

    def bytes_freed(self, files: Mapping[Path, int]) -> int:
        """Return the space freed by deleting these files: none for one with another hard link."""
        links = defaultdict(list)
        for file, size in files.items():
            with contextlib.suppress(OSError):
                found = file.lstat()
                links[found.st_dev, found.st_ino, found.st_nlink].append(size)
        return sum(sizes[0] for (_, _, count), sizes in links.items() if len(sizes) >= count)

    def read_setting(self, name: str) -> bytes | None:
        """Read a small file that belongs to the whole store. Return None if it is missing."""
        try:
            return (self.root / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StoreError(f"Cannot read {self.root / name}: {error.strerror}.") from None

    def write_setting(self, name: str, content: bytes) -> None:
        try:
            self.create()
            with replacing(self.root / name) as draft:
                draft.write_bytes(content)
        except OSError as error:
            raise StoreError(f"Cannot write {self.root / name}: {error.strerror}.") from None

    # The methods below do nothing for a local folder, whose run directories are the originals.

    def fetch_names(self) -> None:
        """Make sure that each run has a local directory, even if it is an empty one."""

    def fetch(self, run_dir: Path, wanted: Wanted) -> None:
        """Download the latest metadata of a run, and its other files that are `wanted`."""

    def fetch_chosen(self, choose: Callable[[], Iterable[Path]], wanted: Wanted) -> None:
        """Fetch the runs that `choose` returns. A local store never calls `choose`."""

    @contextlib.contextmanager
    def adding_to(self, run_dir: Path) -> Iterator[None]:
        """Upload the files that the block adds to a finished run, such as an evaluation's."""
        yield

    def reopen(self, run_dir: Path) -> None:
        """Call this before changing a finished run's directory, and `publish` afterwards."""

    def take_over(self, run_dir: Path, record: Record) -> bool:
        """Store a run's new record. Return False if another machine has changed the old one."""
        return True

    def publish(self, run_dir: Path) -> None:
        """Upload a run that has been written in its local directory."""

    def publish_file(self, run_dir: Path, file: Path) -> None:
        """Upload one new file of a run. On failure, delete the file and raise `StoreError`."""


def subfolders(folder: Path) -> set[str]:
    """Return the names of the subfolders that are runs, or may become runs."""
    try:
        with os.scandir(folder) as entries:
            return {e.name for e in entries if e.is_dir() and _may_be_a_run(e.name)}
    except (FileNotFoundError, NotADirectoryError):
        return set()
    except OSError as error:
        raise StoreError(f"Cannot list the runs in {folder}: {error.strerror}.") from None


def new_id(start: float, seed: str | None = None) -> str:
    # Not the shared generator: scripts seed it, and drawing from it would alter their runs.
    chance = random.SystemRandom() if seed is None else random.Random(seed)
    ending = "".join(chance.choices(_ID_LETTERS, k=4))
    return f"{time.strftime('%Y-%m-%dT%H-%M-%SZ', time.gmtime(start))}-{ending}"


def is_an_id(name: str) -> bool:
    """Whether a folder's name is a generated run id, and not a name that a user gave to a copy."""
    return bool(re.match(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\dZ", name))


def _make_run_dir(paths: RunPaths) -> None:
    """Create a run's folder, and log that this explains the store folder's new timestamps."""
    folder = paths.root.parent
    with os.scandir(folder):  # opening the folder makes NFS refresh its timestamps
        before = folder.stat()
    times = _folder_times(before)
    paths.root.mkdir()
    with contextlib.suppress(OSError):  # only the folder's owner may set its time
        after = folder.stat()
        is_alone = after.st_nlink == before.st_nlink + 1 or after.st_nlink == before.st_nlink == 1
        if times and is_alone and (folder / CHANGE_LOG).exists():
            # Set the time back by 1 ns, so that even a change in the same clock tick is seen.
            os.utime(folder, ns=(after.st_atime_ns, after.st_mtime_ns - 1))
            marked = folder.stat()
            if marked.st_mtime_ns < after.st_mtime_ns and marked.st_nlink == after.st_nlink:
                announce_change(paths, times, _folder_times(marked))


def _read_changes(folder: Path, change_log: Path, last: _Bookmark) -> Changes:
    offset, seen, announced = last.offset, os.fsencode(last.line), set()
    now, reached, is_lost = "", last.folder_times, bool(seen)
    with contextlib.suppress(OSError):
        now = _folder_times(folder.stat())
    with contextlib.suppress(FileNotFoundError), change_log.open("rb") as log:
        log.seek(offset)
        if is_lost := log.read(len(seen)) != seen:
            offset, seen = log.seek(0), b""
        for line in (line for line in log if line.endswith(b"\n")):
            offset, seen = offset + len(seen), line
            name, *notes = os.fsdecode(line[:-1]).split("/")
            announced.add(name)
            if len(notes) == 3 and notes[1]:
                _, before, after = notes  # `now` advances too, if the run was made after our stat
                reached, now = (after if each == before else each for each in (reached, now))
    if is_lost and not announced:
        offset, seen = 0, b""
    since = last.trusted_since or (time.time() if reached != last.folder_times else 0)
    is_due = bool(since) and abs(time.time() - since) > _TRUSTED_SECONDS
    must_list = is_lost or is_due or not now or reached != now
    bookmark = json.dumps(_Bookmark(now, 0 if must_list else since, os.fsdecode(seen), offset))
    return Changes(bookmark, None if is_lost else set(filter(_may_be_a_run, announced)), must_list)


def _may_be_a_run(name: str) -> bool:
    return name[:1] not in ("", ".") and name != ARCHIVE and "\0" not in name


def _folder_times(stat: os.stat_result) -> str:
    """Return a folder's timestamps as text. Empty if too recent to reveal a further change."""
    tick = 0.05 if stat.st_mtime_ns % 10**9 else 2  # of the file system's clock, with a margin
    if stat.st_mtime_ns >= stat.st_ctime_ns and time.time() - stat.st_mtime < tick:
        return ""
    return f"{stat.st_ino} {stat.st_mtime_ns} {stat.st_ctime_ns}"
