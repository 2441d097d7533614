"""Finds the store or the log folder that a path or a URL means."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path

from tfruns_py.common import ARCHIVE, CHANGE_LOG, META, RunPaths, StrPath
from tfruns_py.display import notice
from tfruns_py.errors import StoreError
from tfruns_py.rundir import Provenance, is_for_dashboards, only_grows, read_provenance
from tfruns_py.store.folder import Store, Wanted
from tfruns_py.store.s3.bucket import in_parallel
from tfruns_py.store.s3.mirror import fetch_logs, mirror_of, url_of
from tfruns_py.store.s3.store import S3Store


def find_store(runs_dir: StrPath | None = None) -> Store:
    """Return the store that `runs_dir` means, where new runs go. It need not exist yet."""
    given = runs_dir or os.environ.get("TFRUNS_DIR") or _store_in(Path())
    if is_url(given):
        return store_at(mirror_of(given, "store"))
    root = Path(given).expanduser().resolve()
    if root.is_file():
        raise StoreError(f"{root} is a file. Name a folder with runs_dir= or TFRUNS_DIR.")
    if root.name == ARCHIVE:
        raise StoreError(
            f"A store cannot be called {ARCHIVE!r}, the name of its folder for cleaned runs."
            " Choose another name or, to list those runs, pass archived=True."
        )
    return store_at(root)


def store_above(runs_dir: StrPath | None = None) -> Store | None:
    """Find the nearest store in a parent folder, up to the git root. It is only for reading.

    Returns None if a store is named, or if the working folder has one.
    """
    if runs_dir or os.environ.get("TFRUNS_DIR") or os.path.exists(_store_in(Path())):
        return None
    for folder, parent in pairwise([Path.cwd(), *Path.cwd().parents]):
        if os.path.exists(folder / ".git") or str(folder) == os.path.expanduser("~"):
            break
        root = _store_in(parent)
        if os.path.exists(root / CHANGE_LOG) or any(root.glob(f"*/{META}")):
            return store_at(root.resolve())
    return None


def store_to_read(runs_dir: StrPath | None = None) -> Store:
    """Like `find_store`, but fall back to `store_above`, and tell the user if so."""
    if above := store_above(runs_dir):
        say_found(above)
    return above or find_store(runs_dir)


@cache  # say it only once
def say_found(above: Store) -> None:
    notice(f"Using the store {above.name()}")


def say_left_alone(runs_dir: StrPath | None) -> None:
    """Tell the user why a command that changes runs ignores the store in a parent folder."""
    if above := store_above(runs_dir):
        notice(
            f"{above.name()} is read-only from this folder. To change it, go to its project's"
            " folder, or name it with runs_dir= or --runs-dir."
        )


def _store_in(project: Path) -> Path:
    ours, of_r = project / "tfruns", project / "runs"
    is_r = not os.path.exists(ours) and any(
        os.path.isdir(RunPaths(run_dir).r_properties) for run_dir in of_r.glob("*")
    )
    return of_r if is_r else ours


def is_url(location: StrPath) -> bool:
    return bool(re.match(r"\w{2,}:/", os.fspath(location)))  # `Path` turns // into /


def store_at(root: Path) -> Store:
    """Return the store whose run directories are in `root`."""
    url = url_of(root)
    return S3Store(root, url) if url else Store(root)


def store_of(run_dir: Path) -> Store:
    return store_at(RunPaths(run_dir).store_root)


def is_archived(run_dir: Path) -> bool:
    return run_dir.parent.name == ARCHIVE


def local_folder(location: StrPath) -> Path:
    """Return the absolute path of a run or a log folder. For a URL, return its mirror."""
    if is_url(location):
        return mirror_of(location, "logs")
    # The last part is not resolved: a symlink to a run belongs to the store that it is in.
    absolute = Path(os.path.abspath(os.path.expanduser(location)))
    return absolute.parent.resolve() / absolute.name


def location_of(folder: Path) -> str:
    """The reverse of `local_folder`: return a mirror's URL, or any other folder's path."""
    return url_of(folder) or str(folder)


def is_costly_to_poll(folder: Path) -> bool:
    """Whether checking this store or log folder for changes takes a request to a server."""
    return bool(url_of(folder))


def fetch(folders: Iterable[Path], wanted: Wanted = lambda _: False) -> None:
    """Download from S3: runs' metadata and `wanted` files, and log folders' TensorBoard files."""

    def fetch_one(folder: Path) -> None:
        if url := url_of(folder):
            fetch_logs(url, folder, is_for_dashboards)
        else:
            store_of(folder).fetch(folder, wanted)

    in_parallel(fetch_one, (f for f in folders if url_of(f) or url_of(RunPaths(f).store_root)))


def bytes_freed(files: Mapping[Path, Mapping[str, int]]) -> int:
    """Return the space that deleting these files frees. Sizes are by run directory and path."""
    by_store: dict[Store, dict[Path, int]] = defaultdict(dict)
    for run_dir, sizes in files.items():
        by_store[store_of(run_dir)] |= {run_dir / name: size for name, size in sizes.items()}
    return sum(store.bytes_freed(own) for store, own in by_store.items())


def provenance_of(run_dir: Path) -> Provenance:
    store_of(run_dir).fetch(run_dir, lambda name: name.startswith(META) and not only_grows(name))
    return read_provenance(RunPaths(run_dir))
