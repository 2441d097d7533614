"""Writes runs to a zip and unpacks them, with exact file times, modes and symlinks.

A zip is untrusted input. All its names and sizes are checked before anything is unpacked.
"""

import contextlib
import os
import re
import shutil
import stat
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from tfruns_py.common import StrPath
from tfruns_py.display import notice
from tfruns_py.errors import StoreError, listed
from tfruns_py.rundir import entries_of, is_run
from tfruns_py.text import size

MOST_ENTRIES, MOST_BYTES = 10**6, 10**12
#: Above a gigabyte, a zip may unpack to at most this many times its own size.
MOST_GROWTH, _ALWAYS_ALLOWED = 500, 10**9
#: Larger files are mostly weights, which take long to compress and hardly shrink.
_LARGEST_COMPRESSED = 10**7
_LONGEST_LINK, _YEAR_1981 = 4096, 347_155_200
_LEADS_OUT = re.compile(r"^([/\\]|[a-zA-Z]:[/\\])|(^|[/\\])\.\.($|[/\\])")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def is_zip(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".zip" and not os.path.isdir(os.path.expanduser(path))


def add_to_zip(archive: zipfile.ZipFile, run_dir: Path) -> None:
    outside = []
    for name, entry in sorted(entries_of(run_dir), key=lambda each: each[0]):
        found = entry.stat(follow_symlinks=False)
        saved_at = time.localtime(max(found.st_mtime, _YEAR_1981))[:6]
        member = zipfile.ZipInfo(f"{run_dir.name}/{name}", saved_at)
        member.external_attr, member.file_size = found.st_mode << 16, found.st_size
        member.comment = b"%d" % found.st_mtime_ns  # lineage and resuming need exact times
        if _LEADS_OUT.search(member.filename):
            outside.append(name)
        elif entry.is_symlink():
            if _stays_in(run_dir, Path(entry)):
                archive.writestr(member, os.fsencode(os.readlink(entry)))
            else:
                outside.append(name)
        elif found.st_size > _LARGEST_COMPRESSED:
            with open(entry, "rb") as file, archive.open(member, "w") as packed:
                shutil.copyfileobj(file, packed, 2**20)
        else:
            archive.writestr(member, Path(entry).read_bytes(), zipfile.ZIP_DEFLATED, 1)
    if outside:
        notice(f"The zip lacks {listed(outside, 3)} of {run_dir.name}, which lead out of the run.")


def unpack(file: Path, folder: Path) -> None:
    """Unpack a zip into an empty folder, or raise."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = list(_checked(archive, file, folder))
            links = [each for each in members if _is_link(each[0])]
            for member, place in (each for each in members if not _is_link(each[0])):
                _unpack_file(archive, member, place)
            for member, place in links:  # last, so that nothing is written through one
                if place.parent.resolve() != place.parent or member.file_size > _LONGEST_LINK:
                    raise ValueError(f"{member.filename!r} is a symlink that cannot be followed")
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(os.fsdecode(archive.read(member)))
            for member, place in links:
                runs = (above for above in place.parents if is_run(above))
                if not _stays_in(next(runs, folder), place):
                    raise ValueError(f"{member.filename!r} is a symlink that leads out of its run")
    except (*_DAMAGE, OSError) as error:
        said = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        why = said.rstrip(".") or "it is cut short"
        raise StoreError(f"Cannot import {file}: {why}. Nothing was changed.") from None


def _checked(
    archive: zipfile.ZipFile, file: Path, folder: Path
) -> Iterator[tuple[zipfile.ZipInfo, Path]]:
    members = archive.infolist()
    total, room = sum(member.file_size for member in members), shutil.disk_usage(folder).free
    most = min(MOST_BYTES, max(_ALWAYS_ALLOWED, MOST_GROWTH * file.stat().st_size))
    if len(members) > MOST_ENTRIES:
        raise ValueError(f"it has {len(members):,} entries, and the limit is {MOST_ENTRIES:,}")
    if total > min(most, room):
        bound = f"the limit is {size(most)}" if total > most else f"the disk has {size(room)} free"
        raise ValueError(f"it would unpack to {size(total)}, and {bound}")
    for member in members:
        if member.flag_bits & 1:
            raise ValueError("it is encrypted")
        if member.compress_type == zipfile.ZIP_LZMA:  # which not every Python is built with
            raise ValueError("it is compressed with LZMA. Unpack it, and import the folder")
        name = member.filename.replace("\\", "/") if member.create_system == 0 else member.filename
        if _LEADS_OUT.search(name) or not (folder / name).is_relative_to(folder):  # as `C:name`
            raise ValueError(f"its entry {member.filename!r:.200} leads out of the store")
        if not name.endswith("/"):
            yield member, folder / name


def _unpack_file(archive: zipfile.ZipFile, member: zipfile.ZipInfo, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    mode = member.external_attr >> 16 & 0o777 or 0o666
    place.touch(mode | 0o600, exist_ok=False)
    with archive.open(member) as packed, place.open("wb") as file:
        shutil.copyfileobj(packed, file, 2**20)
    with contextlib.suppress(ValueError, OverflowError):
        seconds = time.mktime((*member.date_time, 0, 0, -1))
        exact = int(member.comment) if member.comment.isdigit() else int(seconds * 10**9)
        os.utime(place, ns=(exact, exact))


def _is_link(member: zipfile.ZipInfo) -> bool:
    return stat.S_ISLNK(member.external_attr >> 16)


def _stays_in(run_dir: Path, link: Path) -> bool:
    """Whether a symlink leads to a path inside its run, even after the run is moved or renamed."""
    target = os.readlink(link)
    way = os.path.normpath(os.path.join(os.path.relpath(link.parent, run_dir), target))
    ends_inside = Path(os.path.realpath(link)).is_relative_to(run_dir.resolve())
    return ends_inside and not _LEADS_OUT.search(way)
