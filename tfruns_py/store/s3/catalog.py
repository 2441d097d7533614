"""Which runs a store in S3 has, and which of them have changed."""

import contextlib
import os
import re
import shutil
import time

from tfruns_py.layout.paths import RunPaths
from tfruns_py.rundir.files import Manifest, is_owed, save_manifest
from tfruns_py.store.folder import ARCHIVE, Store, subfolders
from tfruns_py.store.s3.bucket import Bucket

_INDEX, _ARCHIVED = ".index/", ".archived"
_LOOKS_LIKE_AN_ID = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\dZ.*")
#: The version of a run that another tool put there, with no word in the index.
UNSTAMPED = "unstamped"


def list_runs(store: Store, archived: bool) -> dict[str, str | None]:
    """Each run's version, or None while it is owed. It leaves the mirror with a folder for each."""
    bucket, began = Bucket(str(store.url)), time.time()
    index, folders = bucket.objects(_INDEX), bucket.folders()
    in_archive = {name.removesuffix(_ARCHIVED) for name in index if name.endswith(_ARCHIVED)}
    versions = {
        name: index[name].version if name in index else UNSTAMPED
        for name in folders - {ARCHIVE}
        if name in index or (_LOOKS_LIKE_AN_ID.fullmatch(name) and name not in in_archive)
    }
    for is_archive in (False, True):
        here, there = store.folder(is_archive), store.folder(not is_archive)
        wanted = {name for name in versions if (name in in_archive) == is_archive}
        present = subfolders(here)
        for name in wanted - present:
            _make_room(RunPaths(here / name), RunPaths(there / name))
        for paths in (RunPaths(here / name) for name in present - versions.keys()):
            with contextlib.suppress(OSError):
                if paths.manifest.stat().st_mtime < began - 1:  # or it has only just been uploaded
                    shutil.rmtree(paths.root)
    folder = store.folder(archived)
    return {
        name: None if is_owed(folder / name) else versions[name]
        for name in subfolders(folder)
        if name in versions or is_owed(folder / name)
    }


def stamp(bucket: Bucket, run_id: str) -> None:
    bucket.write(_INDEX + run_id, os.urandom(8).hex().encode())


def set_archived(bucket: Bucket, run_id: str, archived: bool) -> None:
    if archived:
        stamp(bucket, run_id)
        bucket.write(_INDEX + run_id + _ARCHIVED, b"")
    else:
        bucket.remove([_INDEX + run_id + _ARCHIVED])


def purge(bucket: Bucket, run_ids: list[str]) -> None:
    """An archived run with no stamp is out of sight, and any later purge finishes deleting it."""
    bucket.remove(_INDEX + run_id for run_id in run_ids)
    index = bucket.objects(_INDEX)
    for name in (name for name in index if name.endswith(_ARCHIVED)):
        if (run_id := name.removesuffix(_ARCHIVED)) not in index:
            bucket.remove(f"{run_id}/{file}" for file in bucket.objects(f"{run_id}/"))
            bucket.remove([_INDEX + name])


def _make_room(paths: RunPaths, elsewhere: RunPaths) -> None:
    """Under a hidden name at first, or another process would take it for a run that is owed."""
    paths.root.parent.mkdir(exist_ok=True)
    draft = RunPaths(paths.root.with_name(f".{os.urandom(4).hex()}"))
    if not elsewhere.root.exists():
        draft.meta.mkdir(parents=True)
        save_manifest(draft, Manifest())
    try:
        (draft if draft.root.exists() else elsewhere).root.rename(paths.root)
    except OSError:  # another process was quicker
        shutil.rmtree(draft.root, ignore_errors=True)
