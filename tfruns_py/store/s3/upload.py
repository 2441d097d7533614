"""Sending a run from the mirror to S3. It is owed until all of it has arrived."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from tfruns_py.errors import StoreError
from tfruns_py.layout.paths import RunPaths
from tfruns_py.notices import counted, notice
from tfruns_py.rundir.curves.rewinding import Scans
from tfruns_py.rundir.files import Manifest, all_files, is_owed, only_grows, save_manifest
from tfruns_py.rundir.record import save_record
from tfruns_py.rundir.summary import look_at, save_results
from tfruns_py.store.folder import Store, store_of, subfolders
from tfruns_py.store.s3.bucket import Bucket, in_parallel
from tfruns_py.store.s3.catalog import stamp


class Upload:
    """Remembers what it has sent."""

    def __init__(self, run_dir: Path) -> None:
        self._paths = RunPaths(run_dir)
        self._store = Bucket(str(store_of(run_dir)[0].url))
        self._bucket = Bucket(f"{self._store.url}/{run_dir.name}")
        self._sent: dict[str, tuple[int, int]] = {}
        self._scans: Scans = {}
        self._is_stamped = True

    def files(self) -> dict[str, Path]:
        """Less those that are being written under a hidden name."""
        names = all_files(self._paths.root)
        return {n: self._paths.root / n for n in names if not os.path.basename(n).startswith(".")}

    def update_results(self) -> None:
        if state := look_at(self._paths.root):
            save_results(state, self._scans)

    def send(self, files: Mapping[str, Path], may_append: bool = False) -> None:
        """Those that have changed. The record goes last, since it tells of the others."""

        def send_one(name: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                stat, before = files[name].stat(), self._sent.get(name, (0, 0))
                if before != (stat.st_size, stat.st_mtime_ns):
                    self._is_stamped = False
                    known = before[0] if may_append and only_grows(name) else 0
                    self._bucket.upload(files[name], name, known)
                    self._sent[name] = stat.st_size, stat.st_mtime_ns

        last = [name for name, file in files.items() if file == self._paths.record]
        in_parallel(send_one, files.keys() - last)
        in_parallel(send_one, last)
        if not self._is_stamped:
            stamp(self._store, self._paths.id)
            self._is_stamped = True

    def finish(self) -> None:
        self.update_results()
        files = self.files()
        self._bucket.remove(self._sent.keys() - files.keys())  # such as older checkpoints
        self.send(files)
        save_manifest(self._paths, Manifest(is_original=True))


def publish(run_dir: Path) -> None:
    """For a run that has been written or changed in a store's folder, which may be a mirror."""
    if store_of(run_dir)[0].url:
        RunPaths(run_dir).manifest.unlink(missing_ok=True)
        Upload(run_dir).finish()


def send_what_is_owed(store: Store) -> None:
    """The runs that ended in an outage, or whose launcher was killed."""
    owed = filter(is_owed, map(store.root.joinpath, subfolders(store.root)))
    states = [s for s in map(look_at, owed) if s and s.record.status not in ("running", "unknown")]
    for state in states:
        if state.record.status == "killed":  # which only this machine can know
            save_record(state.paths, state.record)
        try:
            Upload(state.paths.root).finish()
        except StoreError as error:
            notice(f"Run {state.paths.id} is still only on this machine. {error}")
            return
    if states:
        notice(f"Uploaded what was owed of {counted(len(states), 'run')} to {store.url}.")
