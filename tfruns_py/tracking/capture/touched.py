"""Notes each file that the script reads or writes, for the run's lineage.

A data set may have millions of files. Once a script has opened many files in a folder, the folder
is noted instead, and each further file costs only a dictionary lookup.
"""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections import Counter
from typing import Any

from tfruns_py.common import (
    CONFIG_ENDINGS,
    INSTALLED,
    MOST_CONFIGS_READ,
    MOST_FILES_IN_A_FOLDER,
    How,
    Touch,
    ending_of,
    holds_keys,
    may_be_an_input,
    note_touch,
)
from tfruns_py.tracking.ownership import caller_is_own
from tfruns_py.tracking.recorder import Recorder, current

#: For each level that its files lie deeper, a folder needs this many times more to be one input.
_MORE_FOR_EACH_LEVEL = 4
#: How many opens of one path are handled. A parser may load a config on its second read, and a
#: second write of a checkpoint shows that it was saved during training.
_MOST_TIMES = 3
_MOST_SPELLINGS, _MOST_LISTED = 10_000, 1000
#: The libraries that list folders to find data for a script. Others look for code or plugins.
_LISTERS = "os", "glob", "pathlib", "datasets", "fsspec", "keras", "sklearn", "timm", "torchvision"
_NEVER_MANY = {".py", *CONFIG_ENDINGS} - {".json"}


class Touched:
    """The files that this process has noted for one run or inner run."""

    def __init__(self, run: Recorder) -> None:
        self._run = run
        self._times: Counter[tuple[str, str]] = Counter()
        #: The files that have not been read since they were last written.
        self._unread: set[str] = set()
        #: The number of files noted for each (is_read, folder, pattern), and the keys with many.
        self._counts: Counter[tuple[bool, str, str]] = Counter()
        self._many: set[tuple[bool, str, str]] = set()
        #: For `knows`, with paths as the script gives them: how often each was read, and the data
        #: folders, by their files' suffix and number of slashes.
        self._spellings: dict[str, int] = {}
        self._prefixes: dict[tuple[str, int], tuple[str, ...]] = {}
        #: The folders that were listed, and the globs, as the script gives them.
        self._folders: set[str] = set()
        self._globs: set[str] = set()

    def knows(self, path: str) -> bool:
        """Whether another read of this path can be ignored. Every `open` calls this."""
        ending = ending_of(path)
        prefixes = self._prefixes.get((ending, path.count(os.sep)))
        if prefixes and path.startswith(prefixes):
            return ending not in (".json", "") or not holds_keys(path)
        return self._spellings.get(path, 0) >= _MOST_TIMES

    def forget_spellings(self) -> None:
        """Forget the cached paths, since relative ones mean other files after a `chdir`."""
        self._spellings, self._prefixes, self._folders, self._globs = {}, {}, set(), set()

    def read(self, path: str) -> None:
        if len(self._spellings) > _MOST_SPELLINGS:
            self._spellings = {}
        self._spellings[path] = self._spellings.get(path, 0) + 1
        file = os.path.abspath(path)
        rival, is_noted = self._rival_for(file), ("read", file) in self._times
        if not rival and (is_noted or self._is_in_data_folder(True, path, file)):
            return
        try:
            found = os.stat(path) if self._is_the_users(file) else None
        except (OSError, ValueError):  # which the script's own call will report
            self._spellings.pop(path, None)
            return
        if found and stat.S_ISREG(found.st_mode):
            self._times["read", file] = 1
            self._note("read", path, size=found.st_size, modified=found.st_mtime_ns, rival=rival)
            self._count("read", path, file)

    def listed(self, folder: str, pattern: str) -> None:
        """Note a listing, if the script is behind it. A data set may list for each sample."""
        known = self._globs if pattern else self._folders
        if len(known) < _MOST_LISTED and (key := f"{folder}/{pattern}") not in known:
            with contextlib.suppress(OSError):  # the working directory may have been deleted
                if caller_is_own(self._run.whole, *_LISTERS):
                    known.add(key)
                    self._note("list", folder or ".", pattern=pattern)

    def written(self, how: How, path: str) -> bool:
        """Note a write. Return whether the file will be in the run's lineage."""
        file = os.path.abspath(path)
        if not (times := self._times[how, file]):
            if self._is_in_data_folder(False, path, file) or not self._is_the_users(file):
                return False
            self._count(how, path, file)
        if ("read", file) in self._times:  # so that we see it being read back
            self._spellings = {}
        if not times:
            self._times.pop(("read", file), None)
        if times < _MOST_TIMES:
            self._times[how, file] = times + 1
            self._note(how, path)
        if how == "write":
            self._unread.add(file)
        return True

    def _rival_for(self, file: str) -> str:
        """The id of another run that wrote the file after we did. Checked once for each write."""
        if file not in self._unread:
            return ""
        self._unread.discard(file)
        paths = self._run.whole.paths
        claims = paths.claimants(file)
        last = max(claims, key=claims.__getitem__, default="")
        return last if paths.id in claims and claims[last] > claims[paths.id] else ""

    def _is_the_users(self, file: str) -> bool:
        whole = self._run.whole
        if file.startswith(INSTALLED):  # a quick check that covers most files
            return False
        return may_be_an_input(file, whole.request.project, whole.paths.store_root)

    def _is_in_data_folder(self, is_read: bool, path: str, file: str) -> bool:
        for depth, folder, pattern in _folders_above(file) if self._many else ():
            if (is_read, folder, pattern) in self._many:
                if is_read:
                    above, *names = f"{os.sep}{path}".rsplit(os.sep, depth)
                    prefix = path[: len(above)] if len(names) == depth else ""
                    key = ending_of(path), path.count(os.sep)
                    self._prefixes[key] = (*{*self._prefixes.get(key, ()), prefix},)
                return True
        return False

    def _count(self, how: How, path: str, file: str) -> None:
        """Count a file. Note the nearest folder with many files, unless it is above the project."""
        is_read, project = how == "read", self._run.whole.request.project
        most = MOST_CONFIGS_READ if is_read else MOST_FILES_IN_A_FOLDER
        for depth, folder, pattern in _folders_above(file):
            if depth > 1 and project.startswith(os.path.join(folder, "")) and folder != project:
                return
            key = is_read, folder, pattern
            self._counts[key] += 1
            if self._counts[key] > most * _MORE_FOR_EACH_LEVEL ** (depth - 1):
                self._many.add(key)
                spelling = folder if os.path.isabs(path) else os.path.relpath(folder)
                self._note(how, spelling, pattern=pattern)
                return

    def _note(self, how: How, path: str, **facts: Any) -> None:
        run, whole = self._run, self._run.whole
        file, project = os.path.abspath(path), whole.request.project
        if not os.path.isabs(path) or f"{file}{os.sep}".startswith(os.path.join(project, "")):
            file = os.path.relpath(file, project)
        owners = [] if run is whole else [run.paths.id]
        owners += [whole.program.key] if whole.program else []
        note_touch(whole.paths, Touch(how, file, time.time(), owners, **facts))


def touched_by(run: Recorder) -> Touched:
    found: Touched = run.memory.get("touched") or run.memory.setdefault("touched", Touched(run))
    return found


def touched_now(run: Recorder) -> Touched:
    """The `Touched` of the current inner run, or else of `run`."""
    return touched_by(current() or run)


def after_changing_folder(run: Recorder, *_: Any) -> None:
    for touched in (touched_by(run), touched_now(run)):
        touched.forget_spellings()


def _folders_above(file: str) -> list[tuple[int, str, str]]:
    """For each parent folder, nearest first: the file's depth, the folder and a glob pattern."""
    ending, parts = ending_of(file), file.split(os.sep)
    depths = range(1, len(parts) - 1) if ending not in _NEVER_MANY else ()
    return [(n, os.sep.join(parts[:-n]), "*/" * (n - 1) + f"*{ending}") for n in depths]
