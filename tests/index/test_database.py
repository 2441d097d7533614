"""Which disk the index is put on, and which SQLite can hold it."""

import os
import sqlite3
import stat
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support import make_run, script
from tfruns_py import StoreError, ls_runs, train

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cache is elsewhere")


@pytest.fixture
def mount(monkeypatch):
    def pretend(folder, device, fstype):
        disk = psutil.disk_partitions(all=True)[0]
        only = disk._replace(device=device, mountpoint=str(folder), fstype=fstype)
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: [only])

    return pretend


@pytest.mark.parametrize(
    ("device", "fstype", "is_local"),
    [
        ("ceph-fuse", "fuse.ceph-fuse", False),
        ("JuiceFS:team", "fuse.juicefs", False),
        ("/pscratch", "dvs", False),
        ("/dev/fuse", "fuse", False),
        ("bucket", "fuse.newfs", False),
        ("server:/export", "newfs", False),
        ("auto.home", "autofs", False),
        ("/dev/sdb1", "fuseblk", True),
        ("fuse-overlayfs", "fuse.fuse-overlayfs", True),
        ("tank/home", "zfs", True),
    ],
)
def test_only_a_local_store_holds_its_own_index(device, fstype, is_local, project, mount):
    mount(project, device, fstype)
    make_run()
    assert (len(ls_runs()), Path("tfruns/runs.db").exists()) == (1, is_local)


def test_with_the_cache_on_the_network_too_it_is_in_a_private_temporary_folder(tmp_path, mount):
    mount(tmp_path, "server:/home", "nfs4")
    make_run()
    assert (len(ls_runs()), list(tmp_path.rglob("*.db"))) == (1, [])
    [index] = Path(tempfile.gettempdir()).rglob("*.db")
    assert stat.S_IMODE(index.parent.stat().st_mode) == 0o700


def test_so_it_is_with_a_cache_that_cannot_be_made(project, mount):
    mount(project, "server:/home", "nfs4")
    Path(os.environ["XDG_CACHE_HOME"]).touch()
    make_run()
    assert (len(ls_runs()), len(list(Path(tempfile.gettempdir()).rglob("*.db")))) == (1, 1)


def test_an_sqlite_that_is_too_old_is_named_and_training_goes_on(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    assert train(script("")).status == "completed"
    with pytest.raises(StoreError, match=r"needs SQLite 3\.32 or later"):
        ls_runs()
