"""The mirror of a URL: where that local copy is, what it holds, and fetching into it."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from tfruns_py.common import EVENTS, JOURNAL, META, RunPaths, replacing
from tfruns_py.errors import StoreError, require
from tfruns_py.rundir import RULES, load_outlines, only_grows
from tfruns_py.store.folder import Wanted
from tfruns_py.store.s3.bucket import Bucket, Stored
from tfruns_py.store.s3.client import endpoint, in_parallel

#: The version of a run that another tool put there, with no word in the index.
UNSTAMPED = "unstamped"
_MARKER = ".tfruns-url"


def mirror_of(location: str | os.PathLike[str], kind: str) -> Path:
    """The folder in the user's cache, for a `kind` of use: `store` or `logs`."""
    found = re.fullmatch(r"s3:/+([\w.-]+(/.*)?)", os.fspath(location), re.IGNORECASE)
    if not found or {".", ".."} & set(found[1].split("/")):
        shown = re.sub(r"/[^/@]*@", "/***@", os.fspath(location))
        raise StoreError(f"Cannot use {shown}. A URL must look like s3://bucket/prefix.")
    require("s3fs", "s3", "S3", StoreError)

    from platformdirs import user_cache_path

    url = f"s3://{found[1].rstrip('/')}"
    digest = hashlib.sha256(os.fsencode(f"{kind} {endpoint()} {url}")).hexdigest()[:16]
    home = user_cache_path("tfruns_py").resolve() / "mirrors" / digest
    mirror = home / re.sub(r"[^\w.=,-]", "_", url.rpartition("/")[2])
    try:
        mirror.mkdir(parents=True, exist_ok=True)
        if home.stat().st_mode & 0o077:  # other users here may have no key to the bucket
            home.chmod(0o700)
        if not (home / _MARKER).exists():
            with replacing(home / _MARKER) as draft:
                draft.write_text(url, "utf-8")
    except OSError as error:
        raise StoreError(f"Cannot keep a mirror of {url} in {home}: {error.strerror}.") from None
    return mirror


@lru_cache(maxsize=256)
def url_of(folder: Path) -> str | None:
    """What the folder is a mirror of, if it is one."""
    marker = folder.parent / _MARKER
    return marker.read_text("utf-8") if os.path.exists(marker) else None


@dataclass(frozen=True)
class Manifest:
    """What a mirror knows of its run in S3."""

    #: The run's version when its records were last fetched.
    version: str = ""
    #: Each object's size and version.
    files: dict[str, Sequence[Any]] = field(default_factory=dict)
    #: Whether the run was uploaded from this folder, which therefore has all of it.
    is_original: bool = False
    #: The edition of the rules by which its saved outlines were taken or turned down.
    rules: int = 0


def manifest_file(run_dir: Path) -> Path:
    return RunPaths(run_dir).meta / "mirror"


def is_owed(run_dir: Path) -> bool:
    """Whether S3 has yet to get some of this run."""
    return not manifest_file(run_dir).exists()


def load_manifest(paths: RunPaths) -> Manifest | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return Manifest(**json.loads(manifest_file(paths.root).read_bytes()))
    return None


def save_manifest(paths: RunPaths, manifest: Manifest) -> None:
    with replacing(manifest_file(paths.root)) as draft:
        draft.write_text(json.dumps(asdict(manifest)))


def fetch_logs(url: str, folder: Path, wanted: Wanted) -> None:
    bucket = Bucket(url)
    found = {name: stored for name, stored in bucket.objects().items() if wanted(name)}
    _download(bucket, folder, found, stale=set())


def fetch_run(bucket: Bucket, paths: RunPaths, wanted: Wanted, version: str | None) -> None:
    """Fetch a run's records and `wanted` files, unless the mirror is at `version` already."""
    last = load_manifest(paths)
    if last is None or (last.is_original and version is None):
        return
    if version == last.version != UNSTAMPED and last.rules == RULES:
        return
    files = bucket.objects()
    now = {name: [stored.size, stored.version] for name, stored in files.items()}
    stale = {name for name, known in last.files.items() if now.get(name) != known}
    chosen = {name: stored for name, stored in files.items() if wanted(name) or _is_record(name)}
    for name in stale - chosen.keys():
        if name not in files or not only_grows(name):
            (paths.root / name).unlink(missing_ok=True)
    _download(bucket, paths.root, chosen, stale)
    if load_outlines(paths) is None:
        _download(bucket, paths.root, {n: f for n, f in files.items() if EVENTS in n}, stale)
        paths.use_outlines.unlink(missing_ok=True)
    else:
        paths.use_outlines.touch()
    save_manifest(paths, Manifest(version or last.version, dict(now), rules=RULES))


def _is_record(name: str) -> bool:
    """Whether a query needs this file."""
    folder, _, base = name.partition("/")
    if folder != META or base in ("environment.json", "request.json", "properties/output"):
        return False
    is_small = base in ("heartbeat", "privacy.jsonl") or (
        "/" not in base and base.endswith(".json")
    )
    return is_small or base.startswith("properties/") or bool(JOURNAL.fullmatch(base))


def _download(bucket: Bucket, folder: Path, files: Mapping[str, Stored], stale: set[str]) -> None:
    def download(name: str) -> None:
        if not only_grows(name):
            return bucket.download(name, folder / name, files[name].size)
        if sizes[name] > files[name].size:  # another file has taken its name
            (folder / name).unlink()
        return bucket.download_rest(name, folder / name, files[name])

    sizes = {n: os.path.getsize(folder / n) if (folder / n).is_file() else -1 for n in files}
    changed = [n for n in files if sizes[n] != files[n].size or (n in stale and not only_grows(n))]
    try:
        in_parallel(download, changed)
    except OSError as error:
        raise StoreError(f"Cannot copy {bucket.url} to {folder}: {error.strerror}.") from None
