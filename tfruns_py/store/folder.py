"""A store of runs in a folder. Its methods are the protocol that every kind of store follows.

A folder can tell what has changed without being listed. Whoever writes a run's record adds the
run's id to the change log. What is done by hand shows in the folder's times. A new run changes
those too, so its maker logs the times from before and after. While such lines lead from the times
that were last seen to the present ones, nothing else has happened.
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

#: Picks files by their paths in a run.
Wanted = Callable[[str], bool]
#: By a run's id: a text that changes if another run takes that id.
Versions = Mapping[str, str]
_ID_LETTERS = "abcdefghijkmnpqrstuvwxyz23456789"  # none that is easily misread
# A run that is renamed by hand during another's `mkdir` passes for a part of that. So after this
# long, the logged times are checked by one listing.
_TRUSTED_SECONDS = 600


class Changes(NamedTuple):
    """What a store can tell cheaply about its changes since it was last asked."""

    #: To ask with next time. An empty one stands for the beginning.
    bookmark: str
    #: The runs that were announced. None if the log was lost, so that any may have been.
    announced: set[str] | None
    #: Whether runs may have come or gone unannounced.
    must_list: bool


class _Bookmark(NamedTuple):
    folder_times: str = ""
    #: Since when only the log has vouched for those times.
    trusted_since: float = 0
    #: The last line that was read, and its place. No two are alike, so a new log shows.
    line: str = ""
    offset: int = 0


@dataclass(frozen=True)
class Store:
    """Every store has its runs as directories in `root`. For a remote one those are copies."""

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
        """The folder for what is needed only while some runs last, such as workspaces."""
        return self.root / WORK

    def folder(self, archived: bool = False) -> Path:
        return self.root / ARCHIVE if archived else self.root

    def name(self, archived: bool = False) -> str:
        """What messages call the store."""
        return str(self.folder(archived))

    def short_name(self) -> str:
        """What a brief message calls the store: `tfruns/`, if it is in the working folder."""
        with contextlib.suppress(ValueError):
            if not (relative := os.path.relpath(self.root)).startswith(".."):
                return relative + os.sep
        return self.name() + os.sep

    def path_to(self, folder: str) -> str:
        """A name for another folder that stays the same if it is moved along with the store."""
        is_on_same_drive = Path(folder).drive == self.root.drive
        return os.path.relpath(folder, self.root) if is_on_same_drive else folder

    def shares_run_dirs_with(self, host: str | None) -> bool:
        """Whether a process on that host sees the same run directories as this one."""
        return True

    def has_latest(self, run_dir: Path) -> bool:
        """Whether the directory is sure to show every change that has been made to the run."""
        return True

    def is_taken(self, run_id: str) -> bool:
        """Whether a new run cannot have this id. Call `fetch_names` first."""
        return os.path.lexists(self.root / run_id)

    def address(self) -> tuple[str, ...] | None:
        """What the store is known by on every machine, if it is more than a path."""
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
        """List all that may be runs."""
        folder = self.folder(archived)
        return {name: folder_version(f"{folder}/{name}") for name in subfolders(folder)}

    def listed_versions(self, archived: bool) -> Versions:
        """The versions that `states` needs. A folder's runs need no listing to be looked at."""
        return {}

    def states(self, run_dirs: list[Path], versions: Versions, reread: bool) -> list[State | None]:
        """Look at each of these. One that is here at its version is fetched only to `reread`."""
        return list(map(look_at, run_dirs))

    def still_waiting(self, archived: bool, notes: Mapping[str, str]) -> Iterable[str]:
        """Those of some queued runs that need no look, given each one's `State.waiting`."""
        return still_waiting(self.folder(archived), notes)

    def move(self, run_dir: Path, to_archive: bool) -> None:
        """Move a run into the archive or out of it, by one rename."""
        target = self.folder(to_archive) / run_dir.name
        target.parent.mkdir(exist_ok=True)
        if run_dir.is_symlink():  # which may be relative
            target.symlink_to(run_dir.resolve())
            run_dir.unlink()
        else:
            run_dir.rename(target)
        announce_change(RunPaths(target))

    def delete(self, run_dirs: list[Path]) -> None:
        """Delete archived runs, out of sight, so that none is ever seen half deleted."""
        hidden = self.work / "purged"
        ours = [hidden / f"{run_dir.name}.{os.urandom(4).hex()}" for run_dir in run_dirs]
        for run_dir, place in zip(run_dirs, ours, strict=True):
            hidden.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                run_dir.rename(place)
            for left in self.work.glob(f"{glob.escape(run_dir.name)}.*"):  # as by a killed launcher
                shutil.rmtree(left, ignore_errors=True)
            shutil.rmtree(self.work / run_dir.name, ignore_errors=True)
        shutil.rmtree(hidden, ignore_errors=True)  # another process may be at it too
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
        """By deleting these, given their sizes. A file that keeps another hard link frees none."""
        links = defaultdict(list)
        for file, size in files.items():
            with contextlib.suppress(OSError):
                found = file.lstat()
                links[found.st_dev, found.st_ino, found.st_nlink].append(size)
        return sum(sizes[0] for (_, _, count), sizes in links.items() if len(sizes) >= count)

    def read_setting(self, name: str) -> bytes | None:
        """A small file that belongs to the whole store, if there is one."""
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

    # A folder has nothing to do for the rest, since its directories are the runs themselves.

    def fetch_names(self) -> None:
        """See to it that each run has a directory here, if only an empty one."""

    def fetch(self, run_dir: Path, wanted: Wanted) -> None:
        """Bring a run's records up to date, and those of its other files that are `wanted`."""

    def fetch_chosen(self, choose: Callable[[], Iterable[Path]], wanted: Wanted) -> None:
        """Fetch the runs that `choose` returns. It is not called if all runs are here already."""

    @contextlib.contextmanager
    def adding_to(self, run_dir: Path) -> Iterator[None]:
        """Store the files that the block adds to a run that has ended, such as an evaluation's."""
        yield

    def reopen(self, run_dir: Path) -> None:
        """Call this before changing a stored run here. It is to be published again."""

    def take_over(self, run_dir: Path, record: Record) -> bool:
        """Store a run's next record, unless another machine has changed the one that is here."""
        return True

    def publish(self, run_dir: Path) -> None:
        """Store a run that has been written in its directory here."""

    def publish_file(self, run_dir: Path, file: Path) -> None:
        """Store one new file of a run, or else remove the file and raise `StoreError`."""


def subfolders(folder: Path) -> set[str]:
    """The names in `folder` that are runs or may become runs."""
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
    """Whether a run's name is as we or R made it, and so was not chosen for a copy."""
    return bool(re.match(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\dZ", name))


def _make_run_dir(paths: RunPaths) -> None:
    """Make a run's folder, and note that this is all that happened to the store's."""
    folder = paths.root.parent
    with os.scandir(folder):  # on which NFS asks its server for the folder's times
        before = folder.stat()
    times = _times(before)
    paths.root.mkdir()
    with contextlib.suppress(OSError):  # only the folder's owner may set its time
        after = folder.stat()
        is_alone = after.st_nlink == before.st_nlink + 1 or after.st_nlink == before.st_nlink == 1
        if times and is_alone and (folder / CHANGE_LOG).exists():
            # Set back by a hair, the time shows even a change in this same tick of the clock.
            os.utime(folder, ns=(after.st_atime_ns, after.st_mtime_ns - 1))
            marked = folder.stat()
            if marked.st_mtime_ns < after.st_mtime_ns and marked.st_nlink == after.st_nlink:
                announce_change(paths, times, _times(marked))


def _read_changes(folder: Path, change_log: Path, last: _Bookmark) -> Changes:
    offset, seen, announced = last.offset, os.fsencode(last.line), set()
    now, reached, is_lost = "", last.folder_times, bool(seen)
    with contextlib.suppress(OSError):
        now = _times(folder.stat())
    with contextlib.suppress(FileNotFoundError), change_log.open("rb") as log:
        log.seek(offset)
        if is_lost := log.read(len(seen)) != seen:
            offset, seen = log.seek(0), b""
        for line in (line for line in log if line.endswith(b"\n")):
            offset, seen = offset + len(seen), line
            name, *notes = os.fsdecode(line[:-1]).split("/")
            announced.add(name)
            if len(notes) == 3 and notes[1]:
                _, before, after = notes  # `now` moves on too if the run was made since we looked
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


def _times(stat: os.stat_result) -> str:
    """A folder's times as a text. It is empty while a change could leave them as they are."""
    tick = 0.05 if stat.st_mtime_ns % 10**9 else 2  # of the file system's clock, with a margin
    if stat.st_mtime_ns >= stat.st_ctime_ns and time.time() - stat.st_mtime < tick:
        return ""
    return f"{stat.st_ino} {stat.st_mtime_ns} {stat.st_ctime_ns}"
