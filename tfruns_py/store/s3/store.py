"""`S3Store` lists and changes the runs in S3, and `LiveSync` uploads a run while it trains."""

import contextlib
import os
import platform
import re
import shutil
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from tfruns_py.common import ARCHIVE, EVENTS, META, RunPaths
from tfruns_py.display import notice
from tfruns_py.errors import StoreError, require
from tfruns_py.rundir import Record, State, encode_record, look_at, read_journal
from tfruns_py.store.folder import Changes, Store, Versions, Wanted, is_an_id, subfolders
from tfruns_py.store.locks import locked
from tfruns_py.store.s3.bucket import Bucket, endpoint, in_parallel, stopped_by
from tfruns_py.store.s3.mirror import (
    UNVERSIONED,
    VERSIONS,
    Manifest,
    Upload,
    fetch_logs,
    fetch_run,
    finish_uploads,
    is_unsent,
    load_manifest,
    mark_unsent,
    new_version,
    save_manifest,
    unsent_message,
    url_of,
)

_ARCHIVED = ".archived"
#: The version of a run that is not fully uploaded. It matches no row, so each query checks the run.
_UNSENT = "unsent"
INTERVAL_SECONDS = 10
_QUIET_SECONDS = 1
#: How long the end of a run waits for an upload that is under way.
_GRACE_SECONDS = 5


@dataclass(frozen=True)
class S3Store(Store):
    """A store in S3. Its `root` is the mirror."""

    url: str
    indexes_ended_runs: ClassVar[bool] = False  # a row needs the version from a listing
    most_workers: ClassVar[int] = 1  # the time is spent on requests, which use threads

    def name(self, archived: bool = False) -> str:
        return self.url

    def short_name(self) -> str:
        return self.url

    def path_to(self, folder: str) -> str:
        return folder

    def shares_run_dirs_with(self, host: str | None) -> bool:
        return host == platform.node()

    def has_latest(self, run_dir: Path) -> bool:
        return False

    def is_taken(self, run_id: str) -> bool:
        """Archived runs count too, since they stay under the same key in the bucket."""
        return super().is_taken(run_id) or (self.folder(archived=True) / run_id).exists()

    def address(self) -> tuple[str, ...]:
        return endpoint(), self.url

    def changes_since(self, bookmark: str, archived: bool) -> Changes:
        return Changes(bookmark, set(), must_list=True)

    def versions(self, archived: bool) -> Versions:
        """Use the versions in S3, so that with a shared index only one machine fetches a run."""
        stored, folder = self._list(), self.folder(archived)
        present = subfolders(folder)
        if unsent := {name for name in present if is_unsent(folder / name)}:
            finish_uploads(self.url, self.root)
        return {n: stored[n] for n in present & stored.keys()} | dict.fromkeys(unsent, _UNSENT)

    def listed_versions(self, archived: bool) -> Versions:
        return self.versions(archived)

    def states(self, run_dirs: list[Path], versions: Versions, reread: bool) -> list[State | None]:
        def look(run_dir: Path) -> State | None:
            if run_dir.name not in versions:
                return None
            version = UNVERSIONED if reread else versions[run_dir.name]
            self.fetch(run_dir, lambda _: False, None if version == _UNSENT else version)
            manifest = load_manifest(RunPaths(run_dir))
            return look_at(run_dir, manifest.version if manifest else None)

        return in_parallel(look, run_dirs)

    def still_waiting(self, archived: bool, notes: Mapping[str, str]) -> Iterable[str]:
        return ()  # only `states` can tell whether the mirror is up to date

    def move(self, run_dir: Path, to_archive: bool) -> None:
        bucket, mark = Bucket(self.url), VERSIONS + run_dir.name + _ARCHIVED
        if to_archive:
            new_version(bucket, run_dir.name)
            bucket.write(mark, b"")
        else:
            bucket.remove([mark])
        super().move(run_dir, to_archive)

    def delete(self, run_dirs: list[Path]) -> None:
        """Hide the runs first, by removing their versions. If killed, the next call finishes."""
        bucket = Bucket(self.url)
        bucket.remove(VERSIONS + run_dir.name for run_dir in run_dirs)
        index = bucket.objects(VERSIONS)
        for name in (name for name in index if name.endswith(_ARCHIVED)):
            if (run_id := name.removesuffix(_ARCHIVED)) not in index:
                bucket.remove_folder(f"{run_id}/")
                bucket.remove([VERSIONS + name])
        super().delete(run_dirs)

    def delete_files(self, run_dir: Path, names: Sequence[str]) -> None:
        try:
            Bucket(f"{self.url}/{run_dir.name}").remove(names)
        finally:
            new_version(Bucket(self.url), run_dir.name)
        super().delete_files(run_dir, names)
        if manifest := load_manifest(paths := RunPaths(run_dir)):
            left = {name: manifest.files[name] for name in manifest.files.keys() - set(names)}
            save_manifest(paths, replace(manifest, files=left))

    def bytes_freed(self, files: Mapping[Path, int]) -> int:
        return sum(files.values())

    def read_setting(self, name: str) -> bytes | None:
        return Bucket(self.url).read(name)

    def write_setting(self, name: str, content: bytes) -> None:
        Bucket(self.url).write(name, content)

    def fetch_names(self) -> None:
        self._list()

    def fetch(self, run_dir: Path, wanted: Wanted, version: str | None = None) -> None:
        with locked(self.work / "locks" / run_dir.name):
            fetch_run(Bucket(f"{self.url}/{run_dir.name}"), RunPaths(run_dir), wanted, version)

    def fetch_chosen(self, choose: Callable[[], Iterable[Path]], wanted: Wanted) -> None:
        in_parallel(lambda run_dir: self.fetch(run_dir, wanted), choose())

    @contextlib.contextmanager
    def adding_to(self, run_dir: Path) -> Iterator[None]:
        was_stored = not is_unsent(run_dir)
        mark_unsent(run_dir)
        yield
        if was_stored:  # otherwise its first upload is still to be finished
            self._upload(run_dir)

    def reopen(self, run_dir: Path) -> None:
        mark_unsent(run_dir)
        RunPaths(run_dir).use_outlines.unlink(missing_ok=True)

    def take_over(self, run_dir: Path, record: Record) -> bool:
        bucket, file = Bucket(self.url), RunPaths(run_dir).record
        name = file.relative_to(run_dir.parent).as_posix()
        if is_ours := bucket.swap(name, file.read_bytes(), encode_record(record)):
            new_version(bucket, run_dir.name)
        return is_ours

    def publish(self, run_dir: Path) -> None:
        if RunPaths(run_dir).is_hidden:
            return
        RunPaths(run_dir).manifest.unlink(missing_ok=True)
        RunPaths(run_dir).use_outlines.unlink(missing_ok=True)
        self._upload(run_dir)

    def _upload(self, run_dir: Path) -> None:
        try:
            Upload(self.url, run_dir).finish()
        except StoreError as error:
            raise StoreError(f"{error} {unsent_message(run_dir)}") from None

    def publish_file(self, run_dir: Path, file: Path) -> None:
        try:
            if not is_unsent(run_dir):
                Upload(self.url, run_dir).send({file.relative_to(run_dir).as_posix(): file})
        except StoreError:
            file.unlink()
            raise

    def _list(self) -> dict[str, str]:
        """Return each run's version, and give the mirror a folder for exactly these runs."""
        bucket, began = Bucket(self.url), time.time()
        index, folders = bucket.objects(VERSIONS), bucket.folders()
        in_archive = {name.removesuffix(_ARCHIVED) for name in index if name.endswith(_ARCHIVED)}
        versions = {
            name: index[name].version if name in index else UNVERSIONED
            for name in folders - {ARCHIVE}
            if name in index or (is_an_id(name) and name not in in_archive)
        }
        for is_archive in (False, True):
            here, there = self.folder(is_archive), self.folder(not is_archive)
            wanted = {name for name in versions if (name in in_archive) == is_archive}
            present = subfolders(here)
            for name in wanted - present:
                _make_run_folder(RunPaths(here / name), RunPaths(there / name))
            for paths in (RunPaths(here / name) for name in present - versions.keys()):
                with contextlib.suppress(OSError):
                    if paths.manifest.stat().st_mtime < began - 1:  # keep a run just uploaded
                        shutil.rmtree(paths.root)
        return versions


def _make_run_folder(paths: RunPaths, elsewhere: RunPaths) -> None:
    """Move a run's folder from `elsewhere`, or create it together with its manifest.

    A folder with no manifest would be taken for an unsent run.
    """
    paths.root.parent.mkdir(exist_ok=True)
    draft = RunPaths(paths.root.with_name(f".{os.urandom(4).hex()}"))
    if not elsewhere.root.exists():
        draft.meta.mkdir(parents=True)
        save_manifest(draft, Manifest())
    try:
        (draft if draft.root.exists() else elsewhere).root.rename(paths.root)
    except OSError:  # another process was quicker
        shutil.rmtree(draft.root, ignore_errors=True)


class LiveSync:
    """Uploads a running run, and fetches the logs that its script writes straight to S3.

    Large files go in a thread of their own, so that they never delay the metadata.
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
            notice(f"{error} Run {self._paths.id} may be missing its latest logs from there.")

    def finish(self) -> None:
        if not self._upload:
            return
        try:
            self._upload.announce()  # reveals an outage sooner than a large upload would
            self._upload.finish()
        except (StoreError, OSError) as error:
            notice(f"{error} {unsent_message(self._paths.root)}")
        else:
            finish_uploads(self._url, self._paths.store_root)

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
                notice(f"{error} Training goes on, and the transfer will be retried.")
            self._failing.add(task.__name__)
        else:
            self._failing.discard(task.__name__)

    def _send_records(self) -> None:
        assert self._upload
        self._upload.update_outlines()
        files = self._upload.files()
        self._upload.send({n: f for n, f in files.items() if _is_sent_first(n)}, in_pieces=True)

    def _send_files(self) -> None:
        """Upload the run's other files, and those that it has written in the project so far."""
        assert self._upload
        written = read_journal(self._paths, live=True).written
        files = [(Path(name).as_posix(), Path(self._project, name)) for name in written]
        files += [item for item in self._upload.files().items() if not _is_sent_first(item[0])]
        ready: dict[str, Path] = {}
        for name, file in files:
            with contextlib.suppress(OSError):
                stat = file.stat()
                is_quiet = self._start <= stat.st_mtime < time.time() - _QUIET_SECONDS
                fits = stat.st_size <= self._size_limit or file.is_relative_to(self._paths.root)
                ready |= {name: file} if is_quiet and fits and file.is_file() else {}
        self._upload.send(ready)

    def _fetch_own_logs(self) -> None:
        """Fetch only the event files that this host began during the run: the URL may be shared."""

        def is_own(name: str) -> bool:
            found = re.search(r"tfevents\.(\d+)\.(.+)", os.path.basename(name))
            return bool(found and int(found[1]) >= int(self._start) and found[2].startswith(host))

        host, journal = socket.gethostname(), read_journal(self._paths, live=True)
        for url in journal.properties.get("log_urls", ()):
            if url.startswith("s3://"):
                require("s3fs", "s3", f"Reading this run's logs from {url}", StoreError)
                last = url.rstrip("/").rpartition("/")[2]
                fetch_logs(url.rstrip("/"), self._paths.logs() / last.strip("."), is_own)


def _is_sent_first(name: str) -> bool:
    return name.startswith(META) or EVENTS in name
