"""A store in S3: which runs it has, which of them have changed, and how they are moved."""

import contextlib
import os
import platform
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tfruns_py.common import ARCHIVE, RunPaths
from tfruns_py.errors import StoreError
from tfruns_py.rundir import Record, State, encode_record, local_files, look_at
from tfruns_py.store.changes import News
from tfruns_py.store.folder import Store, Versions, Wanted, subfolders
from tfruns_py.store.locks import locked
from tfruns_py.store.s3.bucket import Bucket
from tfruns_py.store.s3.client import endpoint, in_parallel
from tfruns_py.store.s3.mirror import (
    UNSTAMPED,
    Manifest,
    fetch_run,
    is_owed,
    load_manifest,
    manifest_file,
    save_manifest,
)
from tfruns_py.store.s3.upload import (
    INDEX,
    Upload,
    note_stored,
    send_what_is_owed,
    stamp,
    where_it_waits,
)

_ARCHIVED = ".archived"
_LOOKS_LIKE_AN_ID = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\dZ.*")


@dataclass(frozen=True)
class S3Store(Store):
    """A store in S3. Its `root` is the mirror."""

    url: str
    indexes_ended_runs: ClassVar[bool] = False  # a row needs the version that a listing gives
    most_workers: ClassVar[int] = 1  # the time goes on requests, which threads share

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
        """An archived run keeps its place in the bucket."""
        return super().is_taken(run_id) or (self.folder(archived=True) / run_id).exists()

    def bookkeeping(self, run_dir: Path) -> list[Path]:
        return [manifest_file(run_dir)]

    def address(self) -> tuple[str, ...]:
        return endpoint(), self.url

    def news(self, archived: bool, stamp: str | None, bookmark: str) -> News:
        return News(None, bookmark, set(), must_list=True)

    def versions(self, archived: bool) -> Versions:
        """The versions in S3, so that a shared index spares each machine the fetching."""
        stored, folder = self._list(), self.folder(archived)
        present = subfolders(folder)
        if owed := {name for name in present if is_owed(folder / name)}:
            send_what_is_owed(self.url, self.root)
        return {name: stored[name] for name in present & stored.keys()} | dict.fromkeys(owed)

    def listed_versions(self, archived: bool) -> Versions:
        return self.versions(archived)

    def states(self, run_dirs: list[Path], versions: Versions, reread: bool) -> list[State | None]:
        def look(run_dir: Path) -> State | None:
            if run_dir.name not in versions:
                return None
            self.fetch(run_dir, lambda _: False, UNSTAMPED if reread else versions[run_dir.name])
            manifest = load_manifest(RunPaths(run_dir))
            return look_at(run_dir, manifest.version if manifest else None)

        return in_parallel(look, run_dirs)

    def file_sizes(self, run_dir: Path) -> dict[str, int]:
        stored = (load_manifest(RunPaths(run_dir)) or Manifest()).files
        sizes = local_files(run_dir) | {name: size for name, (size, _) in stored.items()}
        sizes.pop(manifest_file(run_dir).relative_to(run_dir).as_posix(), None)
        return dict(sorted(sizes.items()))

    def move(self, run_dir: Path, to_archive: bool) -> None:
        bucket, mark = Bucket(self.url), INDEX + run_dir.name + _ARCHIVED
        if to_archive:
            stamp(bucket, run_dir.name)
            bucket.write(mark, b"")
        else:
            bucket.remove([mark])
        super().move(run_dir, to_archive)

    def delete(self, run_dirs: list[Path]) -> None:
        """An archived run with no stamp is out of sight, and any later call finishes the job."""
        bucket = Bucket(self.url)
        bucket.remove(INDEX + run_dir.name for run_dir in run_dirs)
        index = bucket.objects(INDEX)
        for name in (name for name in index if name.endswith(_ARCHIVED)):
            if (run_id := name.removesuffix(_ARCHIVED)) not in index:
                bucket.remove_folder(f"{run_id}/")
                bucket.remove([INDEX + name])
        super().delete(run_dirs)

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
        was_stored = not is_owed(run_dir)
        _make_owed(run_dir)
        yield
        if was_stored:  # or else it is still being sent
            self._upload(run_dir)

    def reopen(self, run_dir: Path) -> None:
        _make_owed(run_dir)
        RunPaths(run_dir).use_outlines.unlink(missing_ok=True)

    def take_over(self, run_dir: Path, record: Record) -> bool:
        bucket, file = Bucket(self.url), RunPaths(run_dir).record
        name = file.relative_to(run_dir.parent).as_posix()
        if is_ours := bucket.swap(name, file.read_bytes(), encode_record(record)):
            stamp(bucket, run_dir.name)
        return is_ours

    def publish(self, run_dir: Path) -> None:
        if RunPaths(run_dir).is_hidden:
            return
        manifest_file(run_dir).unlink(missing_ok=True)
        RunPaths(run_dir).use_outlines.unlink(missing_ok=True)
        self._upload(run_dir)

    def _upload(self, run_dir: Path) -> None:
        try:
            Upload(self.url, run_dir).finish()
        except StoreError as error:
            raise StoreError(f"{error} {where_it_waits(run_dir)}") from None

    def publish_file(self, run_dir: Path, file: Path) -> None:
        try:
            if not is_owed(run_dir):
                Upload(self.url, run_dir).send({file.relative_to(run_dir).as_posix(): file})
        except StoreError:
            file.unlink()
            raise

    def _list(self) -> dict[str, str]:
        """Each run's version. It leaves the mirror with a folder for each, and for no other."""
        bucket, began = Bucket(self.url), time.time()
        index, folders = bucket.objects(INDEX), bucket.folders()
        in_archive = {name.removesuffix(_ARCHIVED) for name in index if name.endswith(_ARCHIVED)}
        versions = {
            name: index[name].version if name in index else UNSTAMPED
            for name in folders - {ARCHIVE}
            if name in index or (_LOOKS_LIKE_AN_ID.fullmatch(name) and name not in in_archive)
        }
        for is_archive in (False, True):
            here, there = self.folder(is_archive), self.folder(not is_archive)
            wanted = {name for name in versions if (name in in_archive) == is_archive}
            present = subfolders(here)
            for name in wanted - present:
                _make_room(RunPaths(here / name), RunPaths(there / name))
            for paths in (RunPaths(here / name) for name in present - versions.keys()):
                with contextlib.suppress(OSError):
                    if manifest_file(paths.root).stat().st_mtime < began - 1:  # or it was just sent
                        shutil.rmtree(paths.root)
        return versions


def _make_owed(run_dir: Path) -> None:
    if manifest := load_manifest(paths := RunPaths(run_dir)):
        note_stored(paths, manifest)
    manifest_file(run_dir).unlink(missing_ok=True)


def _make_room(paths: RunPaths, elsewhere: RunPaths) -> None:
    """Make a run's folder in the mirror. Until it has a manifest it is hidden, or it looks owed."""
    paths.root.parent.mkdir(exist_ok=True)
    draft = RunPaths(paths.root.with_name(f".{os.urandom(4).hex()}"))
    if not elsewhere.root.exists():
        draft.meta.mkdir(parents=True)
        save_manifest(draft, Manifest())
    try:
        (draft if draft.root.exists() else elsewhere).root.rename(paths.root)
    except OSError:  # another process was quicker
        shutil.rmtree(draft.root, ignore_errors=True)
