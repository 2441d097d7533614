"""Sends a run from the mirror to S3, while it runs and when it ends.

A run is owed until all of it has arrived, and the next use of the store sends what is owed.
"""

import contextlib
import json
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tfruns_py.common import ARCHIVE, EVENTS, META, Privacy, RunPaths, replacing
from tfruns_py.display import counted, notice
from tfruns_py.errors import StoreError, listed, require
from tfruns_py.rundir import (
    Record,
    Scans,
    decode_record,
    load_record,
    local_files,
    look_at,
    masked_version,
    only_grows,
    read_journal,
    save_outlines,
    save_record,
)
from tfruns_py.store.folder import subfolders
from tfruns_py.store.s3.bucket import Bucket, piece_name
from tfruns_py.store.s3.client import in_parallel, stopped_by
from tfruns_py.store.s3.mirror import (
    Manifest,
    fetch_logs,
    is_owed,
    manifest_file,
    save_manifest,
    url_of,
)

#: The prefix below which a store has a small object for each run.
INDEX = ".index/"
INTERVAL_SECONDS = 10
_QUIET_SECONDS = 1
#: How long the end of a run waits for an upload that is under way.
_GRACE_SECONDS = 5
_PIECES_TO_JOIN = 60
#: While a stored run is being changed: the files that S3 has already.
_STORED_BEFORE = ".stored"


@dataclass(frozen=True)
class _Sent:
    """What S3 has of a file."""

    size: int
    time: int
    #: Where each of its pieces begins, and how many of them have been joined from smaller ones.
    pieces: tuple[int, ...] = ()
    joined: int = 0
    #: Its version, if S3 had it before this upload.
    version: str = ""


class Upload:
    """One run's upload, which remembers what it has sent."""

    def __init__(self, store_url: str, run_dir: Path) -> None:
        self._paths = RunPaths(run_dir)
        self._record_name = self._paths.record.relative_to(run_dir).as_posix()
        self._store = Bucket(store_url)
        self._bucket = Bucket(f"{self._store.url}/{run_dir.name}")
        self._sent: dict[str, _Sent] = {}
        self._scans: Scans = {}
        self._privacy = Privacy(self._paths)
        self._is_stamped = True
        with contextlib.suppress(OSError, ValueError):
            before = json.loads((self._paths.meta / _STORED_BEFORE).read_bytes())
            self._sent = {n: _Sent(size, at, version=v) for n, (size, at, v) in before.items()}

    def files(self) -> dict[str, Path]:
        """The run's files, less the drafts of our own records."""
        root = self._paths.root
        files = {n: root / n for n in local_files(root) if not n.startswith(f"{META}/.")}
        return {name: file for name, file in files.items() if file != manifest_file(root)}

    def update_outlines(self) -> None:
        if state := look_at(self._paths.root):
            save_outlines(state, self._scans)

    def send(self, files: Mapping[str, Path], in_pieces: bool = False) -> None:
        """Send the files that have changed. The record goes last, since it tells of the others."""
        needless: list[str] = []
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
            needless.extend(piece_name(name, at) for at in {*before.pieces} - {*now.pieces})

        notes = self._paths.privacy.relative_to(self._paths.root).as_posix()
        last = [name for name, file in files.items() if file == self._paths.record]
        in_parallel(send_one, files.keys() - {*last, notes})
        if notes in files or self._privacy.has_grown:  # to say what has just been masked
            files = {**files, notes: self._paths.privacy}
            send_one(notes)
        in_parallel(send_one, last)
        if not self._is_stamped:
            self.stamp()
        with contextlib.suppress(StoreError):  # some keys may not delete, and no harm comes of it
            self._bucket.remove(needless)

    def stamp(self) -> None:
        stamp(self._store, self._paths.id)
        self._is_stamped = True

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
        versions = {}  # by which we will know if another machine resumes the run
        with contextlib.suppress(StoreError):  # some keys may not list
            for name, stored in self._bucket.objects().items():
                before = self._sent[name].version if name in self._sent else ""
                versions[name] = stored.size, before or stored.version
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
        """Whether its record is the one that was fetched. Then not all of it need be here."""
        known = self._sent.get(self._record_name, _Sent(0, 0))
        return bool(known.version) and known.time == self._paths.record.stat().st_mtime_ns

    def remove_pieces(self) -> None:
        """After `finish`, remove the pieces that an earlier process has left."""
        with contextlib.suppress(StoreError):
            if not any(sent.version for sent in self._sent.values()):  # or some are still needed
                self._bucket.remove_pieces()

    def _send_file(self, name: str, file: Path, before: _Sent, in_pieces: bool) -> _Sent:
        """A growing file goes whole only when it has doubled, as a bucket may keep each version."""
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
        self._is_stamped = False
        return _Sent(size, stat.st_mtime_ns, pieces, joined)


def note_stored(paths: RunPaths, manifest: Manifest) -> None:
    """Note which files are here as they are in S3, so that the next upload can leave them out."""
    stored = {}
    for name, (size, version) in manifest.files.items():
        with contextlib.suppress(OSError):
            stat = (paths.root / name).stat()
            if stat.st_size == size or (only_grows(name) and stat.st_size < size):
                stored[name] = stat.st_size, stat.st_mtime_ns, version
    with replacing(paths.meta / _STORED_BEFORE) as draft:
        draft.write_text(json.dumps(stored))


def stamp(bucket: Bucket, run_id: str) -> None:
    """Give a run a new version, so that every reader looks at it again."""
    bucket.write(INDEX + run_id, os.urandom(8).hex().encode())


def where_it_waits(run_dir: Path) -> str:
    return (
        f"Run {run_dir.name} is safe in {run_dir}. The rest of it is uploaded when this machine"
        " next uses the store."
    )


def send_what_is_owed(url: str, root: Path) -> None:
    """Upload the runs that ended in an outage, or whose launcher was killed."""
    owed = filter(is_owed, [f / name for f in (root, root / ARCHIVE) for name in subfolders(f)])
    states = [s for s in map(look_at, owed) if s and s.record.status not in ("running", "unknown")]
    for state in states:
        try:
            if (upload := Upload(url, state.paths.root)).is_superseded(state.record):
                _set_aside(state.paths)
                continue
            if state.record.status == "killed" and state.record != load_record(state.paths):
                save_record(state.paths, state.record)  # which only this machine can know
            upload.finish()
            upload.remove_pieces()
        except (StoreError, OSError) as error:
            notice(f"Run {state.paths.id} is still only on this machine. {error}")
            return
    if states:
        notice(f"Uploaded what was owed of {counted(len(states), 'run')} to {url}.")


def _set_aside(paths: RunPaths) -> None:
    aside = paths.root.rename(paths.root.with_name(f".superseded-{paths.id}-{os.urandom(2).hex()}"))
    paths.meta.mkdir(parents=True)
    save_manifest(paths, Manifest())
    notice(f"Run {paths.id} was resumed on another machine. What this one had of it is in {aside}.")


class LiveSync:
    """Uploads a running run, and fetches the logs that its script writes straight to S3.

    Large files go in a thread of their own, so that they never hold the records up.
    """

    def __init__(self, paths: RunPaths, project: str, start: float, size_limit: int) -> None:
        self._paths, self._project = paths, project
        self._start, self._size_limit = start, size_limit
        self._url = "" if paths.is_hidden else url_of(paths.store_root) or ""
        self._upload = Upload(self._url, paths.root) if self._url else None
        self._failing: set[str] = set()
        self._ended, self._given_up = threading.Event(), threading.Event()
        tasks = [self._send_records, self._send_files] if self._upload else []
        self._threads = [
            threading.Thread(target=self._repeat, args=[task], daemon=True)
            for task in (*tasks, self._fetch_own_logs)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Call this before the run's end is recorded, and `finish` after."""
        self._ended.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        self._given_up.set()
        for thread in self._threads:
            thread.join()
        try:
            self._fetch_own_logs()
        except (StoreError, OSError) as error:
            notice(f"{error} Run {self._paths.id} may lack the last of what it logged there.")

    def finish(self) -> None:
        if not self._upload:
            return
        try:
            self._upload.stamp()  # which shows an outage sooner than a large file would
            self._upload.finish()
        except (StoreError, OSError) as error:
            notice(f"{error} {where_it_waits(self._paths.root)}")
        else:
            send_what_is_owed(self._url, self._paths.store_root)

    def _repeat(self, task: Callable[[], None]) -> None:
        if task == self._send_records:
            self._attempt(task)
        while not self._ended.wait(INTERVAL_SECONDS):
            self._attempt(task)

    def _attempt(self, task: Callable[[], None]) -> None:
        try:
            with stopped_by(self._given_up):
                task()
        except (StoreError, OSError) as error:
            if not self._failing and not self._ended.is_set():
                notice(f"{error} Training goes on, and we keep trying.")
            self._failing.add(task.__name__)
        else:
            self._failing.discard(task.__name__)

    def _send_records(self) -> None:
        assert self._upload
        self._upload.update_outlines()
        files = self._upload.files()
        self._upload.send({n: f for n, f in files.items() if _is_record(n)}, in_pieces=True)

    def _send_files(self) -> None:
        """Send the run's other files, and those that it has written in the project so far."""
        assert self._upload
        written = read_journal(self._paths, live=True).written
        files = [(Path(name).as_posix(), Path(self._project, name)) for name in written]
        files += [item for item in self._upload.files().items() if not _is_record(item[0])]
        ready: dict[str, Path] = {}
        for name, file in files:
            with contextlib.suppress(OSError):
                stat = file.stat()
                is_quiet = self._start <= stat.st_mtime < time.time() - _QUIET_SECONDS
                fits = stat.st_size <= self._size_limit or file.is_relative_to(self._paths.root)
                ready |= {name: file} if is_quiet and fits and file.is_file() else {}
        self._upload.send(ready)

    def _fetch_own_logs(self) -> None:
        """Fetch the event files begun on this host during this run. Others may share the URL."""

        def is_own(name: str) -> bool:
            found = re.search(r"tfevents\.(\d+)\.(.+)", os.path.basename(name))
            return bool(found and int(found[1]) >= int(self._start) and found[2].startswith(host))

        host, journal = socket.gethostname(), read_journal(self._paths, live=True)
        for url in journal.properties.get("log_urls", ()):
            if url.startswith("s3://"):
                require("s3fs", "s3", f"Reading this run's logs from {url}", StoreError)
                last = url.rstrip("/").rpartition("/")[2]
                fetch_logs(url.rstrip("/"), self._paths.logs() / last.strip("."), is_own)


def _is_record(name: str) -> bool:
    return name.startswith(META) or EVENTS in name
