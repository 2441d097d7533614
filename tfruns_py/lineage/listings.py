"""Finds the sets of files that a run found by listing a folder, so that a new one is noticed.

A listing does not say what the script was looking for. So a glob such as `data/*.csv` counts only
if the run listed that folder and then read every file that matches.
"""

import fnmatch
import functools
import glob
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from tfruns_py.lineage.guesses import is_in_a_cache
from tfruns_py.lineage.outputs import modified
from tfruns_py.rundir import Read


def listings_of(
    project: Path, listed: Mapping[str, float], reads: Iterable[Read], written: Collection[str]
) -> dict[str, list[str]]:
    """Each glob whose files the run has all read, with those files.

    `listed` has the time at which each folder was listed. A glob that matches a file which the run
    has `written` does not count, since other runs will add such files.
    """
    data = (read for read in reads if not (read.pattern or read.is_checkpoint))
    names = {read.path for read in data if not is_in_a_cache(read.path)}

    @functools.cache
    def is_all_read(pattern: str, as_of: float) -> bool:
        if any(matches(pattern, name) for name in written):
            return False
        unread = (name for name in files_matching(project, pattern) if name not in names)
        return all(modified(project / name) > as_of for name in unread)

    widest = {
        next((each for each, time in _globs_for(name, listed) if is_all_read(each, time)), None)
        for name in names
    }
    return {
        pattern: sorted(names.intersection(files_matching(project, pattern)))
        for pattern in sorted(filter(None, widest))
    }


def files_matching(project: Path, pattern: str) -> Iterator[str]:
    found = glob.iglob(pattern, root_dir=project)
    return (Path(name).as_posix() for name in found if os.path.isfile(project / name))


def matches(pattern: str, name: str) -> bool:
    return name.count("/") == pattern.count("/") and fnmatch.fnmatchcase(name, pattern)


def _globs_for(name: str, listed: Mapping[str, float]) -> Iterator[tuple[str, float]]:
    """The globs that may have found a file, widest first, and when their folder was listed."""
    file = PurePosixPath(name)
    folders = list(itertools.takewhile(listed.__contains__, map(str, file.parents)))
    if "." in folders[1:]:  # a walk of the whole project looks for code, not for data
        return
    ending = "" if file.suffix[1:].isdigit() else glob.escape(file.suffix)
    numbered = re.sub(r"\d+", "*", glob.escape(file.name).removesuffix(ending))
    for depth, folder in reversed(list(enumerate(folders))):
        for stem in ("*", numbered) if depth or "*" in numbered else ("*",):
            pattern = PurePosixPath(glob.escape(folder), *"*" * depth, stem + ending)
            yield str(pattern), listed[folder]
