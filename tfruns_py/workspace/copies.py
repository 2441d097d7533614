"""Puts real files and folders in the place of a workspace's links, as far as that is cheap."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Mapping
from os import lstat
from pathlib import Path
from typing import Any, NamedTuple

from tfruns_py.common import BYTECODE, write_privately
from tfruns_py.workspace.ledger import Ledger, fingerprint
from tfruns_py.workspace.links import entries_below, make_link, stands_for, target_of

#: How much one call of `fill` copies. The smallest files go first, and the rest are borrowed.
MOST_BYTES_COPIED = 64 * 10**6
_LEAST_BYTES_OF_A_FILE = 8000
_ENTRIES_WORTH_A_NOTICE = 20_000


class Copier(NamedTuple):
    #: The private folder, and the real one that it stands for.
    root: Path
    origin: Path

    @property
    def ledger(self) -> Ledger:
        return Ledger(Path(f"{self.root}.ledger"))

    def open_up(self, link: Path) -> None:
        """Make a link to a folder a real folder of links, so that names can come and go in it."""
        with self.ledger.draft() as draft:
            if not target_of(link):  # another process of the run was quicker
                return
            real, names = stands_for(link) or Path(os.path.realpath(link)), set[str]()
            with contextlib.suppress(PermissionError):  # as in a /home that cannot be listed
                names = set(os.listdir(real)) - {BYTECODE}
            draft.mkdir()
            given = {str(link / n): self._link(draft / n, real / n) for n in names}
            self._note_given(link, {name: found for name, found in given.items() if found})
            _take_place(draft, link, like=real)
        if len(names) > _ENTRIES_WORTH_A_NOTICE:
            advice = f"To keep {real} private, each of its {len(names):,} entries was linked to."
            self.ledger.add("notices", {f"{advice} `share` would save that time.": None})

    def fill(self, links: Iterable[Path], most_entries: int) -> list[Path]:
        """Replace the smallest of our `links` by all that they stand for. Returns the others."""
        plans = _smallest(links := list(links), most_entries)
        files = {e.path: e for plan in plans.values() for e in plan if not e.is_symlink()}
        copied = _worth_a_copy([*files, *map(str, map(stands_for, plans))])
        for link, plan in plans.items():
            given, borrowed = {}, {}
            with self.ledger.draft() as draft:
                if not (real := stands_for(link)):
                    continue
                paths = [str(real), *(entry.path for entry in plan)]
                parts = {path: path[len(paths[0]) :] for path in paths}
                for path, part in parts.items():
                    copy = Path(f"{draft}{part}")
                    if inode := self._stand_in(copy, Path(path), path in copied):
                        borrowed[str(inode)] = path
                    given[f"{link}{part}"] = fingerprint(copy)
                    links += [Path(f"{link}{part}")] if part and stands_for(copy) else []
                for entry in plan:
                    if entry.is_dir(follow_symlinks=False):
                        _dress(Path(f"{draft}{parts[entry.path]}"), like=Path(entry.path))
                self.ledger.add("borrowed", borrowed)
                self.ledger.watch(*borrowed.values())
                self._note_given(link, given)
                _take_place(draft, link, like=real)
        return list(filter(stands_for, links))

    def give(self, file: Path, content: bytes, mode: int, mtime: float) -> None:
        """Put this at `file`, as something that the script did not write."""
        file.unlink(missing_ok=True)
        file.write_bytes(content)
        file.chmod(mode)
        os.utime(file, (mtime, mtime))
        self.ledger.add("given", {str(file): fingerprint(file)})

    def lend(self, files: Mapping[Path, Path]) -> None:
        """Put files from run directories in these places, as something that the script found."""
        copied = _worth_a_copy(map(str, files.values()))
        given, borrowed = {}, {}
        for place, real in files.items():
            place.unlink(missing_ok=True)
            if target := target_of(real):
                place.symlink_to(target)
            elif inode := self._stand_in(place, real, str(real) in copied):
                borrowed[str(inode)] = str(real)
            given[str(place)] = fingerprint(place)
        self.ledger.add("given", given)
        self.ledger.add("borrowed", borrowed)
        self.ledger.add(
            "lent", {str(p): [str(real), fingerprint(real)] for p, real in files.items()}
        )

    def rewrite(self, file: Path, content: bytes) -> None:
        """Change what a file holds, as something that the script did not write."""
        write_privately(file, content)
        self.ledger.add("given", {str(file): fingerprint(file)})

    def lender_of(self, file: Path) -> Path | None:
        """The real path whose content this one shares, by a link of either kind."""
        with contextlib.suppress(OSError, KeyError):
            if (found := lstat(file)).st_nlink > 1 and stat.S_ISREG(found.st_mode):
                return Path(self.ledger.read("borrowed")[str(found.st_ino)])
        return stands_for(file)

    def detach(self, file: Path, keep_content: bool = True) -> None:
        """Put a file of its own in the place of a link of either kind, so that it can change."""
        with self.ledger.draft() as draft:
            if (self.lender_of(file) or target_of(file)) and file.is_file():
                shutil.copyfile(file, draft) if keep_content else draft.touch()
                shutil.copystat(file, draft)
                if keep_content:
                    self._note_given(file, {str(file): fingerprint(draft)})
                draft.replace(file)

    def is_in_place(self, path: Path) -> bool:
        """Whether this is borrowed, and still has the name under which it was."""
        lent = self.ledger.read("lent").get(str(path))
        original = Path(lent[0]) if lent else self.origin / path.relative_to(self.root)
        with contextlib.suppress(OSError):
            return stands_for(path) == original or path.samefile(original)
        return False

    def _note_given(self, link: Path, files: dict[str, Any]) -> None:
        """Note what takes a link's place. If the script has renamed that, it is the script's."""
        if self.is_in_place(link):
            self.ledger.add("given", files)

    def _stand_in(self, copy: Path, real: Path, is_copied: bool) -> int | None:
        """Make the best stand-in for `real` that works. Returns the inode if that is borrowed."""
        with contextlib.suppress(OSError):  # it is unreadable, or gone, or on another disk
            found = lstat(real)
            if stat.S_ISDIR(found.st_mode) and os.access(real, os.R_OK):
                copy.mkdir()
                return None
            if stat.S_ISREG(found.st_mode):
                (shutil.copy2 if is_copied else os.link)(real, copy)
                return None if is_copied else found.st_ino
        copy.unlink(missing_ok=True)
        self._link(copy, real)
        return None

    def _link(self, link: Path, real: Path) -> list[int] | None:
        """Make one of our links. A link of the project's own is repeated, and has a fingerprint."""
        if not (target := target_of(real)):
            make_link(link, real)
            return None
        end = Path(os.path.normpath(real.parent / target))
        if not end.is_relative_to(self.origin):
            target = str(real.parent / target)
        elif os.path.isabs(target) or not real.is_relative_to(self.origin):
            target = str(self.root / end.relative_to(self.origin))
        os.symlink(target, link)
        return fingerprint(link)


def _smallest(links: list[Path], most_entries: int) -> dict[Path, list[os.DirEntry[str]]]:
    """What is below each of the smallest links. A large folder is never listed to its end."""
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


def _dress(folder: Path, like: Path) -> None:
    """Give a folder the times and the mode of another, except that we can always empty it."""
    with contextlib.suppress(OSError):
        if not target_of(folder):
            found = like.stat()
            folder.chmod(found.st_mode | stat.S_IRWXU)
            os.utime(folder, ns=(found.st_atime_ns, found.st_mtime_ns))


def _take_place(draft: Path, link: Path, like: Path) -> None:
    parent, is_folder = link.parent.stat(), stat.S_ISDIR(lstat(draft).st_mode)
    if not is_folder:
        draft.replace(link)
    elif target_of(link):  # with no locks, another process may have been quicker
        _dress(draft, like)
        if not _swap(draft, link):
            link.unlink()
            draft.rename(link)
    os.utime(link.parent, ns=(parent.st_atime_ns, parent.st_mtime_ns))


def _swap(one: Path, other: Path) -> bool:
    """Exchange two names if the disk can, so that no reader finds one of them missing."""
    with contextlib.suppress(ImportError, AttributeError, OSError, TypeError):
        import ctypes

        system, here, exchange = ctypes.CDLL(None), -100, 2
        if sys.platform == "darwin":
            return not system.renamex_np(bytes(one), bytes(other), exchange)
        return not system.renameat2(here, bytes(one), here, bytes(other), exchange)
    return False
