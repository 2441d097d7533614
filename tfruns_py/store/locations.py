"""From a path or a URL to the store or the folder of logs that it means."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from tfruns_py.errors import StoreError
from tfruns_py.layout import ARCHIVE, META, RunPaths, StrPath
from tfruns_py.rundir import Provenance, is_for_dashboards, only_grows, read_provenance
from tfruns_py.store.folder import Store, Wanted, subfolders
from tfruns_py.store.s3.client import in_parallel
from tfruns_py.store.s3.mirror import fetch_logs, mirror_of, url_of
from tfruns_py.store.s3.store import S3Store


def find_store(runs_dir: StrPath | None = None) -> Store:
    """The store that `runs_dir` means. It need not exist."""
    given = runs_dir or os.environ.get("TFRUNS_DIR")
    if not given:
        from_r = not Path("tfruns").exists() and any(
            RunPaths(Path("runs", name)).r_properties.is_dir() for name in subfolders(Path("runs"))
        )
        given = "runs" if from_r else "tfruns"
    if is_url(given):
        return store_at(mirror_of(given, "store"))
    root = Path(given).expanduser().resolve()
    if root.is_file():
        raise StoreError(f"{root} is a file. Name a folder with runs_dir= or TFRUNS_DIR.")
    if root.name == ARCHIVE:
        raise StoreError(
            f"A store cannot be called {ARCHIVE!r}, which is where one keeps its cleaned runs."
            " Choose another name or, to list those runs, pass archived=True."
        )
    return store_at(root)


def is_url(location: StrPath) -> bool:
    return bool(re.match(r"\w{2,}:/", os.fspath(location)))  # `Path` leaves one slash of two


def store_at(root: Path) -> Store:
    """The store whose run directories are in `root`."""
    url = url_of(root)
    return S3Store(root, url) if url else Store(root)


def store_of(run_dir: Path) -> Store:
    return store_at(RunPaths(run_dir).store_root)


def is_archived(run_dir: Path) -> bool:
    return run_dir.parent.name == ARCHIVE


def local_folder(location: StrPath) -> Path:
    """The absolute path of a run or a folder of logs. For a URL, that of its local copy."""
    if is_url(location):
        return mirror_of(location, "logs")
    # The last part stays as it is: a link to a run, in a store, is a run of that store.
    absolute = Path(os.path.abspath(os.path.expanduser(location)))
    return absolute.parent.resolve() / absolute.name


def location_of(folder: Path) -> str:
    """The reverse of `local_folder`: the URL that a folder is a copy of, or else its path."""
    return url_of(folder) or str(folder)


def is_remote(folder: Path) -> bool:
    return bool(url_of(folder)) or store_of(folder).is_remote


def fetch(folders: Iterable[Path], wanted: Wanted = lambda _: False) -> None:
    """Fetch remote runs' records and `wanted` files, and what dashboards read of remote logs."""

    def fetch_one(folder: Path) -> None:
        if url := url_of(folder):
            fetch_logs(url, folder, is_for_dashboards)
        else:
            store_of(folder).fetch(folder, wanted)

    in_parallel(fetch_one, filter(is_remote, folders))


def provenance_of(run_dir: Path) -> Provenance:
    store = store_of(run_dir)
    store.fetch(run_dir, lambda name: name.startswith(META) and not only_grows(name))
    return read_provenance(RunPaths(run_dir), store.file_sizes(run_dir))
