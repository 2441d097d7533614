"""Bringing what is needed of a run or a log folder into its mirror. Local ones need nothing."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from tfruns_py.layout.paths import EVENTS, JOURNAL, META, RunPaths
from tfruns_py.rundir.files import (
    Manifest,
    is_for_dashboards,
    load_manifest,
    only_grows,
    save_manifest,
)
from tfruns_py.store.folder import store_of
from tfruns_py.store.s3.bucket import Bucket, Stored, in_parallel
from tfruns_py.store.s3.catalog import UNSTAMPED
from tfruns_py.store.s3.mirror import url_of

Wanted = Callable[[str], bool]


def fetch(folder: Path, wanted: Wanted = lambda _: False, version: str | None = None) -> None:
    """A run's records, and the files that are `wanted`. Of a log folder, what dashboards read.

    Given the `version` that the run has in S3, a mirror of that version costs no request.
    """
    if url := url_of(folder):
        fetch_logs(url, folder, is_for_dashboards)
    elif url := store_of(folder)[0].url:
        from filelock import FileLock

        with FileLock(store_of(folder)[0].work / "locks" / folder.name):
            _fetch_run(Bucket(f"{url}/{folder.name}"), RunPaths(folder), wanted, version)


def fetch_all(folders: Iterable[Path], wanted: Wanted = lambda _: False) -> None:
    remote = [folder for folder in folders if url_of(folder) or store_of(folder)[0].url]
    in_parallel(lambda folder: fetch(folder, wanted), remote)


def fetch_logs(url: str, folder: Path, wanted: Wanted) -> None:
    bucket = Bucket(url)
    found = {name: stored for name, stored in bucket.objects().items() if wanted(name)}
    _download(bucket, folder, found, stale=set())


def _fetch_run(bucket: Bucket, paths: RunPaths, wanted: Wanted, version: str | None) -> None:
    last = load_manifest(paths)
    if last is None or (
        last.is_original if version is None else version == last.version != UNSTAMPED
    ):
        return
    files = bucket.objects()
    has_results = paths.results.relative_to(paths.root).as_posix() in files
    stale = {name for name, known in last.files.items() if files.get(name) != tuple(known)}
    chosen = {
        name: stored
        for name, stored in files.items()
        if wanted(name) or _is_record(name) or (EVENTS in name and not has_results)
    }
    for name in stale - chosen.keys():
        if name not in files or not only_grows(name):
            (paths.root / name).unlink(missing_ok=True)
    _download(bucket, paths.root, chosen, stale)
    save_manifest(paths, Manifest(version or last.version, dict(files)))


def _is_record(name: str) -> bool:
    """Whether a query needs it."""
    folder, _, base = name.partition("/")
    if folder != META or base in ("environment.json", "request.json", "properties/output"):
        return False
    is_small = base == "heartbeat" or ("/" not in base and base.endswith(".json"))
    return is_small or base.startswith("properties/") or bool(JOURNAL.fullmatch(base))


def _download(bucket: Bucket, folder: Path, files: Mapping[str, Stored], stale: set[str]) -> None:
    def download(name: str) -> None:
        if only_grows(name) and sizes[name] < files[name].size:
            bucket.download_rest(name, folder / name, files[name].size)
        else:
            bucket.download(name, folder / name)

    sizes = {n: os.path.getsize(folder / n) if (folder / n).is_file() else -1 for n in files}
    changed = [n for n in files if sizes[n] != files[n].size or (n in stale and not only_grows(n))]
    in_parallel(download, changed)
