"""Manages the mirror, the local copy of an S3 URL: its place, downloads to it and uploads from it.

A run's manifest lists its files in S3. A run with no manifest is *unsent*: part of it exists only
on this machine, and the next use of the store finishes the upload.
"""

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

from tfruns_py.common import ARCHIVE, EVENTS, JOURNAL, META, Privacy, RunPaths, replacing
from tfruns_py.display import counted, notice
from tfruns_py.errors import StoreError, listed, require
from tfruns_py.rundir import (
    RULES,
    Record,
    Scans,
    attempt_starts,
    decode_record,
    load_outlines,
    load_record,
    local_files,
    look_at,
    masked_version,
    only_grows,
    save_outlines,
    save_record,
)
from tfruns_py.store.folder import Wanted, subfolders
from tfruns_py.store.s3.bucket import Bucket, Stored, endpoint, in_parallel, piece_name

#: The version of a run that another tool uploaded, and that has no object in `.index/`.
UNVERSIONED = "unversioned"
_MARKER = ".tfruns-url"
#: The prefix below which a store has a small object for each run, whose ETag is its version.
VERSIONS = ".index/"
_PIECES_TO_JOIN = 60
#: The file that lists what S3 already has, while an uploaded run is being changed.
_STORED_BEFORE = ".stored"


def mirror_of(location: str | os.PathLike[str], kind: str) -> Path:
    """Return a URL's mirror, created in the user's cache. `kind` is `store` or `logs`."""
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
        if home.stat().st_mode & 0o077:  # other local users may have no access to the bucket
            home.chmod(0o700)
        if not (home / _MARKER).exists():
            with replacing(home / _MARKER) as draft:
                draft.write_text(url, "utf-8")
    except OSError as error:
        raise StoreError(f"Cannot keep a mirror of {url} in {home}: {error.strerror}.") from None
    return mirror


@lru_cache(maxsize=256)
def url_of(folder: Path) -> str | None:
    """Return the URL that this folder is a mirror of. None if it is not a mirror."""
    marker = folder.parent / _MARKER
    return marker.read_text("utf-8") if os.path.exists(marker) else None


@dataclass(frozen=True)
class Manifest:
    """What a mirror knows about one run in S3."""

    #: The run's version when its metadata was last fetched.
    version: str = ""
    #: Each object's size and version.
    files: dict[str, Sequence[Any]] = field(default_factory=dict)
    #: Whether the run was uploaded from this folder, which therefore has all its files.
    is_original: bool = False
    #: The value of `RULES` when its saved outlines were last checked.
    rules: int = 0


def is_unsent(run_dir: Path) -> bool:
    """Whether part of this run is not in S3 yet."""
    return not RunPaths(run_dir).manifest.exists()


def load_manifest(paths: RunPaths) -> Manifest | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return Manifest(**json.loads(paths.manifest.read_bytes()))
    return None


def save_manifest(paths: RunPaths, manifest: Manifest) -> None:
    with replacing(paths.manifest) as draft:
        draft.write_text(json.dumps(asdict(manifest)))


def fetch_logs(url: str, folder: Path, wanted: Wanted) -> None:
    bucket = Bucket(url)
    found = {name: stored for name, stored in bucket.objects().items() if wanted(name)}
    _download(bucket, folder, found, stale=set())


def fetch_run(bucket: Bucket, paths: RunPaths, wanted: Wanted, version: str | None) -> None:
    """Download a run's metadata and `wanted` files, unless the mirror is at `version` already."""
    last = load_manifest(paths)
    if last is None or (last.is_original and version is None):
        return
    if version == last.version != UNVERSIONED and last.rules == RULES:
        return
    files = bucket.objects()
    now = {name: [stored.size, stored.version] for name, stored in files.items()}
    stale = {name for name, known in last.files.items() if now.get(name) != known}
    chosen = {name: file for name, file in files.items() if wanted(name) or _is_for_queries(name)}
    for name in stale - chosen.keys():
        if name not in files or not only_grows(name):
            (paths.root / name).unlink(missing_ok=True)
    starts = set(attempt_starts(paths))
    _download(bucket, paths.root, chosen, stale)
    if starts - set(attempt_starts(paths)):  # an attempt was removed, so logs were rewritten
        for name in filter(only_grows, stale):
            (paths.root / name).unlink(missing_ok=True)
        _download(bucket, paths.root, chosen, stale)
    if load_outlines(paths) is None:
        _download(bucket, paths.root, {n: f for n, f in files.items() if EVENTS in n}, stale)
        paths.use_outlines.unlink(missing_ok=True)
    else:
        paths.use_outlines.touch()
    save_manifest(paths, Manifest(version or last.version, dict(now), rules=RULES))


def _is_for_queries(name: str) -> bool:
    folder, _, base = name.partition("/")
    if folder != META or base in ("environment.json", "request.json", "properties/output"):
        return False
    is_json = "/" not in base and base.endswith(".json")
    is_small = is_json or base in ("heartbeat", "privacy.jsonl")
    return is_small or base.startswith("properties/") or bool(JOURNAL.fullmatch(base))


def _download(bucket: Bucket, folder: Path, files: Mapping[str, Stored], stale: set[str]) -> None:
    def download(name: str) -> None:
        if not only_grows(name):
            return bucket.download(name, folder / name, files[name].size)
        if sizes[name] > files[name].size:  # the file was replaced by a shorter one
            (folder / name).unlink()
        return bucket.download_rest(name, folder / name, files[name])

    sizes = {n: os.path.getsize(folder / n) if (folder / n).is_file() else -1 for n in files}
    changed = [n for n in files if sizes[n] != files[n].size or (n in stale and not only_grows(n))]
    try:
        in_parallel(download, changed)
    except OSError as error:
        raise StoreError(f"Cannot copy {bucket.url} to {folder}: {error.strerror}.") from None


@dataclass(frozen=True)
class _Sent:
    """What has been uploaded of one file."""

    size: int
    time: int
    #: The offset of each piece, and how many pieces were merged from smaller ones.
    pieces: tuple[int, ...] = ()
    joined: int = 0
    #: The file's version, if it was in S3 before this upload.
    version: str = ""


class Upload:
    """Uploads one run, and keeps track of what it has sent."""

    def __init__(self, store_url: str, run_dir: Path) -> None:
        self._paths = RunPaths(run_dir)
        self._record_name = self._paths.record.relative_to(run_dir).as_posix()
        self._store = Bucket(store_url)
        self._bucket = Bucket(f"{self._store.url}/{run_dir.name}")
        self._sent: dict[str, _Sent] = {}
        self._scans: Scans = {}
        self._privacy = Privacy(self._paths)
        self._is_announced = True
        with contextlib.suppress(OSError, ValueError):
            before = json.loads((self._paths.meta / _STORED_BEFORE).read_bytes())
            self._sent = {n: _Sent(size, at, version=v) for n, (size, at, v) in before.items()}

    def files(self) -> dict[str, Path]:
        """Return the run's files, without its manifest and hidden metadata files."""
        root = self._paths.root
        files = {n: root / n for n in local_files(root) if not n.startswith(f"{META}/.")}
        return {name: file for name, file in files.items() if file != self._paths.manifest}

    def update_outlines(self) -> None:
        if state := look_at(self._paths.root):
            save_outlines(state, self._scans)

    def send(self, files: Mapping[str, Path], in_pieces: bool = False) -> None:
        """Upload the files that have changed. The record goes last, since it lists the others."""
        old_pieces: list[str] = []
        self._privacy = Privacy(self._paths)

        def send_one(name: str) -> None:
            before = self._sent.get(name, _Sent(-1, 0))
            try:
                now = self._send_file(name, files[name], before, in_pieces and only_grows(name))
            except (FileNotFoundError, StoreError):
                if files[name].exists():
                    raise
                return  # the script has just deleted it
            self._sent[name] = now
            old_pieces.extend(piece_name(name, at) for at in {*before.pieces} - {*now.pieces})

        notes = self._paths.privacy.relative_to(self._paths.root).as_posix()
        in_parallel(send_one, files.keys() - {self._record_name, notes})
        if notes in files or self._privacy.has_grown:  # it lists what has just been masked
            files = {**files, notes: self._paths.privacy}
            send_one(notes)
        if self._record_name in files:
            send_one(self._record_name)
        if not self._is_announced:
            self.announce()
        with contextlib.suppress(StoreError):  # harmless if the credentials may not delete
            self._bucket.remove(old_pieces)

    def announce(self) -> None:
        new_version(self._store, self._paths.id)
        self._is_announced = True

    def finish(self) -> None:
        if not (is_added_to := self._is_only_added_to()):
            self.update_outlines()
        files, privacy = self.files(), Privacy(self._paths)
        fetched = {name for name, sent in self._sent.items() if sent.version}
        if private := sorted(n for n in files.keys() - fetched if not privacy.may_leave(n)):
            files = {name: files[name] for name in files.keys() - private}
            names = listed([name.removeprefix(f"{META}/source/") for name in private], 3)
            notice(f"Private files are not uploaded: {names}. They stay in {self._paths.root}.")
        with contextlib.suppress(StoreError):
            self._bucket.remove(self._sent.keys() - files.keys())  # such as older checkpoints
        self.send(files)
        versions = {}  # to notice later if another machine resumes the run
        with contextlib.suppress(StoreError):  # the credentials may not allow listing
            for name, stored in self._bucket.objects().items():
                before = self._sent[name].version if name in self._sent else ""
                versions[name] = stored.size, before or stored.version
        for name in fetched - versions.keys() if versions else ():
            if self._sent[name].version:  # not sent again, so another machine deleted it
                (self._paths.root / name).unlink(missing_ok=True)
        has_all = not is_added_to and versions.keys() <= files.keys()
        save_manifest(self._paths, Manifest("", dict(versions), has_all))
        (self._paths.meta / _STORED_BEFORE).unlink(missing_ok=True)

    def is_superseded(self, record: Record) -> bool:
        """Whether another machine has resumed the run while this one was silent."""
        with contextlib.suppress(ValueError):
            stored = decode_record(self._bucket.read(self._record_name) or b"")
            is_behind = len(record.earlier_attempts) < len(stored.earlier_attempts)
            return is_behind and not self._is_only_added_to()
        return False

    def _is_only_added_to(self) -> bool:
        """Whether the record is unchanged since it was fetched. Files may then be missing here."""
        known = self._sent.get(self._record_name, _Sent(0, 0))
        return bool(known.version) and known.time == self._paths.record.stat().st_mtime_ns

    def remove_pieces(self) -> None:
        """After `finish`, remove the pieces that an earlier process has left."""
        with contextlib.suppress(StoreError):
            if not any(sent.version for sent in self._sent.values()):  # or some are still needed
                self._bucket.remove_pieces()

    def _send_file(self, name: str, file: Path, before: _Sent, in_pieces: bool) -> _Sent:
        """Upload a file if it has changed. With `in_pieces`, send it whole only once it doubles.

        A bucket may keep every version of an object, so frequent whole uploads would be costly.
        """
        stat = file.stat()
        size, pieces, joined = stat.st_size, (*before.pieces, before.size), before.joined
        is_same = (size, stat.st_mtime_ns) == (before.size, before.time)
        if is_same and (in_pieces or not before.pieces):
            return before
        if not (before.version or self._privacy.may_leave(name, file)):
            return before
        if in_pieces and before.size < size < 2 * pieces[0]:
            if len(pieces) - joined >= _PIECES_TO_JOIN:
                pieces, joined = pieces[: joined + 1], joined + 1
            self._bucket.upload_piece(file, name, pieces[-1], size)
        else:
            pieces, joined = (), 0
            with masked_version(self._privacy, name, file) as masked:
                self._bucket.upload(masked, name, size)
        self._is_announced = False
        return _Sent(size, stat.st_mtime_ns, pieces, joined)


def mark_unsent(run_dir: Path) -> None:
    """Mark a run as unsent, and note which files S3 has, so that the next upload skips them."""
    paths, stored = RunPaths(run_dir), {}
    for name, (size, version) in (load_manifest(paths) or Manifest()).files.items():
        with contextlib.suppress(OSError):
            stat = (paths.root / name).stat()
            if stat.st_size == size or (only_grows(name) and stat.st_size < size):
                stored[name] = stat.st_size, stat.st_mtime_ns, version
    if stored:
        with replacing(paths.meta / _STORED_BEFORE) as draft:
            draft.write_text(json.dumps(stored))
    paths.manifest.unlink(missing_ok=True)


def new_version(bucket: Bucket, run_id: str) -> None:
    """Give a run a new version, so that every reader checks it again."""
    bucket.write(VERSIONS + run_id, os.urandom(8).hex().encode())


def unsent_message(run_dir: Path) -> str:
    return (
        f"Run {run_dir.name} is safe in {run_dir}. The rest of it is uploaded when this machine"
        " next uses the store."
    )


def finish_uploads(url: str, root: Path) -> None:
    """Upload the runs that ended in an outage, or whose launcher was killed."""
    unsent = filter(is_unsent, [f / name for f in (root, root / ARCHIVE) for name in subfolders(f)])
    states = [s for s in map(look_at, unsent) if s and not _launcher_will_upload(s.record)]
    for state in states:
        try:
            if (upload := Upload(url, state.paths.root)).is_superseded(state.record):
                _set_aside(state.paths)
                continue
            if state.record.status == "killed" and state.record != load_record(state.paths):
                save_record(state.paths, state.record)  # only this machine knows of the kill
            upload.finish()
            upload.remove_pieces()
        except (StoreError, OSError) as error:
            notice(f"Run {state.paths.id} is still only on this machine. {error}")
            return
    if states:
        notice(f"Finished uploading {counted(len(states), 'run')} to {url}.")


def _launcher_will_upload(record: Record) -> bool:
    is_about_to_start = record.status == "queued" and record.waiter
    return bool(is_about_to_start or record.status in ("running", "unknown"))


def _set_aside(paths: RunPaths) -> None:
    aside = paths.root.rename(paths.root.with_name(f".superseded-{paths.id}-{os.urandom(2).hex()}"))
    paths.meta.mkdir(parents=True)
    save_manifest(paths, Manifest())
    notice(f"Run {paths.id} was resumed on another machine. This machine's copy is in {aside}.")
