"""Tells what has changed in a folder of runs, without listing it.

Whoever writes a run's record adds the run's id to the change log. What is done by hand shows in
the folder's *stamp*, which is its times. A new run changes those too, so its maker notes the stamps
from before and after. While such notes lead from the last stamp to this one, nothing else happened.
"""

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from tfruns_py.common import ARCHIVE, CHANGE_LOG, RunPaths
from tfruns_py.rundir import announce_change

# A run that is renamed by hand during another's `mkdir` passes for a part of that. So after this
# long, the notes are checked by one listing.
_BELIEVED_SECONDS = 600


class News(NamedTuple):
    """What a store can tell cheaply about its changes since it was last asked."""

    #: To ask with next time. The stamp is None while a further change could still hide.
    stamp: str | None
    bookmark: str
    #: The runs that were announced. None if the log was lost, so that any may have been.
    announced: set[str] | None
    #: Whether runs may have come or gone unannounced.
    must_list: bool


def make_run_dir(paths: RunPaths) -> None:
    """Make a run's folder, and note that this is all that happened to the store's."""
    folder = paths.root.parent
    with os.scandir(folder):  # on which NFS asks its server for the folder's times
        before = folder.stat()
    stamp = _stamp(before)
    paths.root.mkdir()
    with contextlib.suppress(OSError):  # only the folder's owner may set its time
        after = folder.stat()
        is_alone = after.st_nlink == before.st_nlink + 1 or after.st_nlink == before.st_nlink == 1
        if stamp and is_alone and (folder / CHANGE_LOG).exists():
            # Set back by a hair, the time shows even a change in this same tick of the clock.
            os.utime(folder, ns=(after.st_atime_ns, after.st_mtime_ns - 1))
            marked = folder.stat()
            if marked.st_mtime_ns < after.st_mtime_ns and marked.st_nlink == after.st_nlink:
                announce_change(paths, stamp, _stamp(marked))


def news_of(folder: Path, change_log: Path, stamp: str | None, bookmark: str) -> News:
    """A bookmark is an offset in the log and the line that begins there, or "" for the beginning.

    No two lines are alike, so it shows if the log was replaced.
    """
    last, _, believed_since = (stamp or "").partition("@")
    offset_text, _, line = bookmark.partition(" ")
    offset, seen, announced = int(offset_text or 0), os.fsencode(line), set()
    now, reached, is_lost = "", last, bool(seen)
    with contextlib.suppress(OSError):
        now = _stamp(folder.stat())
    with contextlib.suppress(FileNotFoundError), change_log.open("rb") as log:
        log.seek(offset)
        if is_lost := log.read(len(seen)) != seen:
            offset, seen = log.seek(0), b""
        for entry in (entry for entry in log if entry.endswith(b"\n")):
            offset, seen = offset + len(seen), entry
            name, *notes = os.fsdecode(entry[:-1]).split("/")
            announced.add(name)
            if (
                len(notes) == 3 and notes[1]
            ):  # `now` moves on too if the run was made since we looked
                reached, now = (notes[2] if each == notes[1] else each for each in (reached, now))
    if is_lost and not announced:
        seen = b""
    if reached != last:
        believed_since = believed_since or f"{time.time():.0f}"
    is_due = bool(believed_since) and abs(time.time() - float(believed_since)) > _BELIEVED_SECONDS
    must_list = is_lost or is_due or not now or reached != now
    return News(
        f"{now}@{'' if must_list else believed_since}" if now else None,
        f"{offset} {os.fsdecode(seen)}" if seen else "",
        None if is_lost else set(filter(may_be_a_run, announced)),
        must_list,
    )


def may_be_a_run(name: str) -> bool:
    return name[:1] not in ("", ".") and name != ARCHIVE and "\0" not in name


def _stamp(stat: os.stat_result) -> str:
    """Empty while a further change could leave the folder's times as they are."""
    tick = 0.05 if stat.st_mtime_ns % 10**9 else 2  # of the file system's clock, with a margin
    if stat.st_mtime_ns >= stat.st_ctime_ns and time.time() - stat.st_mtime < tick:
        return ""
    return f"{stat.st_ino} {stat.st_mtime_ns} {stat.st_ctime_ns}"
