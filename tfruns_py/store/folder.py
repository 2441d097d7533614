"""The folder that holds the runs."""

import contextlib
import os
import random
import re
import time
from dataclasses import dataclass
from pathlib import Path

from tfruns_py.errors import StoreError
from tfruns_py.layout.paths import RunPaths
from tfruns_py.store.s3.mirror import mirror_of, url_of

StrPath = str | os.PathLike[str]

ARCHIVE = "archive"
_ID_LETTERS = "abcdefghijkmnpqrstuvwxyz23456789"  # none that is easily misread


@dataclass(frozen=True)
class Store:
    root: Path

    @property
    def url(self) -> str | None:
        """Of a store in S3, for which `root` is the mirror."""
        return url_of(self.root)

    @property
    def database(self) -> Path:
        return self.root / "runs.db"

    @property
    def change_log(self) -> Path:
        """A line for each time that a run's record was written: `id/nanoseconds`."""
        return self.root / ".changes"

    @property
    def work(self) -> Path:
        """For what is needed only until some runs end: saved source, and private folders."""
        return self.root / ".work"

    def folder(self, archived: bool = False) -> Path:
        return self.root / ARCHIVE if archived else self.root


def find_store(runs_dir: StrPath | None = None) -> Store:
    """The store that `runs_dir` means. It need not exist."""
    given = runs_dir or os.environ.get("TFRUNS_DIR")
    if not given:
        from_r = not Path("tfruns").exists() and any(
            RunPaths(Path("runs", name)).r_properties.is_dir() for name in subfolders(Path("runs"))
        )
        given = "runs" if from_r else "tfruns"
    if is_url(given):
        return Store(mirror_of(given, "store"))
    root = Path(given).expanduser().resolve()
    if root.is_file():
        raise StoreError(f"{root} is a file. Name a folder with runs_dir= or TFRUNS_DIR.")
    if root.name == ARCHIVE:
        raise StoreError(
            f"A store cannot be called {ARCHIVE!r}, which is where one keeps its cleaned runs."
            " Choose another name or, to list those runs, pass archived=True."
        )
    return Store(root)


def store_of(run_dir: Path) -> tuple[Store, bool]:
    """The store that a run lies in, and whether it is archived there."""
    archived = run_dir.parent.name == ARCHIVE
    return Store(run_dir.parents[1] if archived else run_dir.parent), archived


def is_url(location: StrPath) -> bool:
    return bool(re.match(r"\w{2,}:/", os.fspath(location)))  # `Path` leaves one slash of two


def is_run(folder: Path) -> bool:
    return os.path.isdir(RunPaths(folder).meta)


def subfolders(folder: Path) -> set[str]:
    """The names in `folder` that are runs or may become runs."""
    try:
        with os.scandir(folder) as entries:
            return {e.name for e in entries if e.is_dir() and e.name[0] != "."} - {ARCHIVE}
    except (FileNotFoundError, NotADirectoryError):
        return set()
    except OSError as error:
        raise StoreError(f"Cannot list the runs in {folder}: {error.strerror}.") from None


def folder_version(run_dir: StrPath) -> str:
    """What tells a run's folder from another that has taken its name."""
    try:
        return str(os.stat(run_dir).st_ctime_ns)
    except OSError:
        return ""


def create_store(store: Store) -> None:
    with contextlib.suppress(FileExistsError):
        store.root.mkdir(parents=True)
        (store.root / ".gitignore").write_text("*\n")


def new_id(start: float, seed: str | None = None) -> str:
    # Not the shared generator: scripts seed it, and drawing from it would alter their runs.
    chance = random.SystemRandom() if seed is None else random.Random(seed)
    ending = "".join(chance.choices(_ID_LETTERS, k=4))
    return f"{time.strftime('%Y-%m-%dT%H-%M-%SZ', time.gmtime(start))}-{ending}"


def create_run_dir(store: Store, start: float) -> RunPaths:
    create_store(store)
    while True:
        paths = RunPaths(store.root / new_id(start))
        try:
            paths.root.mkdir()
        except FileExistsError:
            continue
        return paths


def announce_change(paths: RunPaths) -> None:
    """Tell every index of the store to look at this run again."""
    store, _ = store_of(paths.root)
    with store.change_log.open("ab", buffering=0) as log:
        log.write(os.fsencode(f"{paths.id}/{time.time_ns()}\n"))


def changes_since(store: Store, bookmark: str) -> tuple[set[str], str]:
    """The ids announced since `bookmark`, and the next bookmark. "" is the beginning.

    A bookmark is an offset and the line that begins there. No two lines are alike, so it shows if
    the log was replaced.
    """
    offset_text, _, line = bookmark.partition(" ")
    offset, seen = int(offset_text or 0), os.fsencode(line)
    try:
        with store.change_log.open("rb") as log:
            log.seek(offset)
            if log.read(len(seen)) != seen:
                offset, seen = log.seek(0), b""
            lines = [line for line in log if line.endswith(b"\n")]
    except FileNotFoundError:
        return set(), ""
    if not lines:
        return set(), bookmark
    offset += len(seen) + sum(map(len, lines[:-1]))
    ids = {os.fsdecode(line[:-1]).partition("/")[0] for line in lines}
    return ids, f"{offset} {os.fsdecode(lines[-1])}"
