"""Replaces a workspace's links by real files and folders, as far as that is cheap.

A real file may be deleted at any time. It is then skipped.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import stat
import sys
from collections.abc import Iterable
from os import lstat, scandir
from pathlib import Path
from typing import Any

from tfruns_py.common import BYTECODE
from tfruns_py.workspace.layout import SCRATCH, Layout, fingerprint, full_path
from tfruns_py.workspace.links import entries_below, make_link, paths_at, stands_for, target_of

#: The most that one call of `fill` copies, smallest files first. Other files are hard-linked.
MOST_BYTES_COPIED = 64 * 10**6
_LEAST_BYTES_OF_A_FILE = 8000
#: In a folder with more entries, files get hard links, which take no space and are quick to remove.
_MOST_SYMLINKS, _ENTRIES_WORTH_A_NOTICE = 10_000, 20_000
_FICLONE = 0x40049409


def expand(space: Layout, link: Path) -> None:
    """Replace our symlink to a folder by a real folder of links, in which files can be added.

    For a folder on a scratch disk, the new folder is made on that disk, and the symlink points
    there.
    """
    with space.draft(link) as draft:
        if not (space.is_placeholder(link) and (real := stands_for(link))):
            return  # another process of the run was quicker
        scratch = space.ledger.read("scratch")
        names = _names_in(real, scratch)
        if own := _make_own_folder(space, real) if str(real) in scratch else None:
            make_link(draft, own)
        else:
            draft.mkdir()
        given, hard_links, is_large = {}, {}, len(names) > _MOST_SYMLINKS
        folder, source = os.path.join(own or draft, ""), os.path.join(real, "")
        for name, is_file in names.items():
            if is_large and is_file and (inode := _hard_link(source + name, folder + name)):
                hard_links[str(inode)] = source + name
            elif is_file:
                make_link(folder + name, source + name)
            elif found := _link(space, Path(folder, name), real / name):
                given[str((own or link) / name)] = found
        space.ledger.add("hard links", hard_links)
        _note_given(space, link, given)
        _take_place(draft, link, like=real)
    if len(names) > _ENTRIES_WORTH_A_NOTICE:
        advice = f"To keep {real} private, each of its {len(names):,} entries was linked to."
        space.ledger.add("notices", {f"{advice} `share` would save that time.": None})


def _names_in(real: Path, scratch: Iterable[str]) -> dict[str, bool]:
    """Each name in a real folder, and whether it is a regular file."""
    try:
        with scandir(real) as entries:
            found = {entry.name: entry.is_file(follow_symlinks=False) for entry in entries}
    except OSError:  # as in a /home that cannot be listed
        below = (folder for folder in map(Path, scratch) if real in folder.parents)
        found = {folder.relative_to(real).parts[0]: False for folder in below}
    return {name: is_so for name, is_so in found.items() if name not in (BYTECODE, SCRATCH)}


def _hard_link(real: str, link: str) -> int | None:
    """Make a hard link and return its inode. None for another disk's or another user's file."""
    try:
        os.link(real, link)
    except OSError:
        return None
    return lstat(link).st_ino


def fill(space: Layout, links: Iterable[Path], most_entries: int) -> list[Path]:
    """Replace the smallest of our `links` by full copies. Returns the links that remain."""
    scratch = {f for s in space.ledger.read("scratch") for f in (Path(s), *Path(s).parents)}
    links = list(links)
    plans = _smallest([link for link in links if stands_for(link) not in scratch], most_entries)
    files = {e.path: e for plan in plans.values() for e in plan if not e.is_symlink()}
    copied = _worth_a_copy([*files, *map(str, map(stands_for, plans))])
    for link, plan in plans.items():
        given, hard_links, folders = {}, {}, dict[Path, str]()
        with space.draft(link) as draft:
            if not (real := stands_for(link)):
                continue
            for path in (str(real), *(entry.path for entry in plan)):
                part = path[len(str(real)) :]
                copy = Path(f"{draft}{part}")
                if part and copy.parent not in folders:  # its folder has been deleted
                    continue
                if inode := _stand_in(space, copy, Path(path), path in copied):
                    hard_links[str(inode)] = path
                found = given[f"{link}{part}"] = fingerprint(copy)
                if found and stat.S_ISDIR(found[1]):
                    folders[copy] = path
                elif part and stands_for(copy):
                    links.append(Path(f"{link}{part}"))
            for folder, path in folders.items():
                _copy_mode_and_times(Path(path), folder)
            space.ledger.add("hard links", hard_links)
            space.ledger.watch(*hard_links.values())
            _note_given(space, link, given)
            _take_place(draft, link, like=real)
    return list(filter(stands_for, links))


def copy_hard_links(space: Layout, top: Path) -> None:
    """Replace the smallest of our hard links at and below `top` by copies."""
    links = [str(path) for path in paths_at(top) if not target_of(path) and linked_to(space, path)]
    for link in _worth_a_copy(links):
        make_copy(space, Path(link))


def linked_to(space: Layout, file: Path) -> Path | None:
    """The real path that `file` is our hard link or symlink to. None for any other file."""
    with contextlib.suppress(OSError, KeyError):
        if (found := lstat(file)).st_nlink > 1 and stat.S_ISREG(found.st_mode):
            return Path(space.ledger.read("hard links")[str(found.st_ino)])
    return stands_for(file)


def make_copy(space: Layout, file: Path, keep_content: bool = True) -> None:
    """Replace a hard link or symlink to a file by a copy, which is safe to change."""
    with space.draft(file) as draft:
        if (linked_to(space, file) or target_of(file)) and file.is_file():
            copy_content(file, draft) if keep_content else draft.touch()
            shutil.copystat(file, draft)
            if keep_content:
                _note_given(space, file, {str(file): fingerprint(draft)})
            draft.replace(file)
        elif stands_for(file) and not file.exists():
            file.unlink()


def copy_content(file: Path, copy: Path) -> None:
    """Copy a file. Where the disk has reflinks, this takes no time or space."""
    with file.open("rb") as old, copy.open("wb") as new, contextlib.suppress(OSError):
        if sys.platform == "linux":
            import fcntl

            fcntl.ioctl(new, _FICLONE, old.fileno())
            return
    shutil.copyfile(file, copy)


def is_in_place(space: Layout, link: Path) -> bool:
    """Whether our hard link or symlink still has the name under which it was made."""
    original, real = space.original(link), stands_for(link)
    if real and (real == original or space.own_folder(real)):
        return True
    with contextlib.suppress(OSError):
        return link.samefile(original)
    return False


def _note_given(space: Layout, link: Path, files: dict[str, Any]) -> None:
    """Note that we made these files. If the script renamed their link, they count as its output."""
    if is_in_place(space, link):
        space.ledger.add("given", files)


def _make_own_folder(space: Layout, scratch: Path) -> Path | None:
    """Make a new folder for this attempt on a scratch disk. None if that is not allowed."""
    name = os.path.basename(space.root)
    with contextlib.suppress(OSError):
        for own in (scratch / SCRATCH / f"{name}{f'.{n}' * (n > 1)}" for n in itertools.count(1)):
            with contextlib.suppress(FileExistsError):
                own.mkdir(parents=True)
                space.ledger.add("own folders", {str(own): None})
                for folder in (own, own.parent):
                    _copy_mode_and_times(scratch, folder)
                return own
    return None


def _stand_in(space: Layout, copy: Path, real: Path, is_copied: bool) -> int | None:
    """Recreate `real` as a folder, copy, hard link or symlink. Returns a hard link's inode."""
    with contextlib.suppress(OSError):  # it is unreadable, or gone, or on another disk
        found = lstat(real)
        if stat.S_ISDIR(found.st_mode) and os.access(real, os.R_OK):
            copy.mkdir()
            return None
        if stat.S_ISREG(found.st_mode):
            (shutil.copy2 if is_copied else os.link)(real, copy)
            return None if is_copied else lstat(copy).st_ino
    copy.unlink(missing_ok=True)
    if fingerprint(real):
        _link(space, copy, real)
    return None


def _link(space: Layout, link: Path, real: Path) -> list[int] | None:
    """Make our symlink to `real`. A user's symlink is copied, and its fingerprint returned."""
    if not (target := target_of(real)):
        make_link(link, real)
        return None
    os.symlink(_private_target(space, real, target), link)
    return fingerprint(link)


def _private_target(space: Layout, link: Path, target: str) -> Path | str:
    """The target for the copy of a user's symlink, chosen so that writes stay in the workspace."""
    end, project = full_path(link.parent, target), space.real_project
    if not space.is_private(twin := space.twin(link)):
        return link.parent / target
    if not (os.path.isabs(target) or os.pardir in target):
        return target
    is_far = space.twin(end).is_relative_to(Path(space.root, SCRATCH))
    if (is_far or project in link.parents) and os.path.isdir(link):
        folder = Path(os.path.realpath(link))
        if not (folder.is_relative_to(project) or folder in link.parents):
            space.ledger.add("scratch", {str(folder): str(twin)})
            return space.twin(folder)
    if is_far:
        return link.parent / target
    is_moved = not space.ledger.read("scratch").keys().isdisjoint(map(str, link.parents))
    return space.twin(end) if is_moved or os.path.isabs(target) else target


def _smallest(links: list[Path], most_entries: int) -> dict[Path, list[os.DirEntry[str]]]:
    """The entries below each of the smallest links. A large folder is never listed in full."""
    plans: dict[Path, list[os.DirEntry[str]]] = {}
    room, patience, size = most_entries, 4 * most_entries, 1
    while size < 10 * most_entries:
        for link in sorted(set(links) - plans.keys()):
            if (most := min(size, room, patience)) <= 0:
                return plans
            entries = list(itertools.islice(entries_below(stands_for(link) or link), most))
            patience -= len(entries)
            if len(entries) < most:
                plans[link], room = entries, room - len(entries) - 1
        size *= 10
    return plans


def _worth_a_copy(paths: Iterable[str]) -> set[str]:
    sizes = {path: _size(path) for path in paths}
    order = sorted(sizes, key=sizes.__getitem__)
    totals = itertools.accumulate(sizes[path] for path in order)
    return {path for path, total in zip(order, totals) if total <= MOST_BYTES_COPIED}


def _size(path: str) -> int:
    with contextlib.suppress(OSError):
        return max(lstat(path).st_size, _LEAST_BYTES_OF_A_FILE)
    return 0


def _copy_mode_and_times(like: Path, folder: Path) -> None:
    """Give `folder` the mode and times of `like`, but keep full access for its owner."""
    with contextlib.suppress(OSError):
        if not target_of(folder):
            found = like.stat()
            folder.chmod(found.st_mode | stat.S_IRWXU)
            os.utime(folder, ns=(found.st_atime_ns, found.st_mtime_ns))


def _take_place(draft: Path, link: Path, like: Path) -> None:
    """Move `draft` to where `link` is, and keep the parent folder's times."""
    parent, found = link.parent.stat(), fingerprint(draft)
    if not found:
        link.unlink(missing_ok=True)
    elif not stat.S_ISDIR(found[1]):
        draft.replace(link)
    elif target_of(link):  # with no locks, another process may have been quicker
        _copy_mode_and_times(like, draft)
        if not _swap(draft, link):
            link.unlink()
            draft.rename(link)
    os.utime(link.parent, ns=(parent.st_atime_ns, parent.st_mtime_ns))


def _swap(one: Path, other: Path) -> bool:
    """Exchange two paths atomically. Returns False if the system cannot."""
    with contextlib.suppress(ImportError, AttributeError, OSError, TypeError):
        import ctypes

        system, here, exchange = ctypes.CDLL(None), -100, 2
        if sys.platform == "darwin":
            return not system.renamex_np(bytes(one), bytes(other), exchange)
        return not system.renameat2(here, bytes(one), here, bytes(other), exchange)
    return False
