"""Finds the sets of files that a run found by listing a folder, so that a new one is noticed.

A glob such as `data/*.csv` counts only if the run read every file that matches. A script that
calls `glob` gives us its pattern. For a plain listing it is guessed from the files that were read.
"""

import glob
import itertools
import math
import os
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tfruns_py.common import ending_of
from tfruns_py.lineage.guesses import is_in_a_cache
from tfruns_py.lineage.outputs import fits, modified
from tfruns_py.rundir import Read

#: A folder with more files is one input, whose hash covers its new files too.
MOST_LISTED_FILES = 200


class Listed(NamedTuple):
    folder: str
    #: The glob below that folder. It is empty for a plain listing.
    pattern: str

    def __str__(self) -> str:
        return str(PurePosixPath(glob.escape(self.folder), self.pattern))

    def may_match(self, name: str) -> bool:
        """Whether a file's name and depth fit. The folders between are not compared."""
        folder, file = Path(self.folder), Path(name)
        if "**" not in self.pattern:
            return fits(folder, self.pattern, file)
        return file.is_relative_to(folder) and file.match(PurePosixPath(self.pattern).name)


def listings_of(
    project: Path,
    listed: Mapping[Listed, float],
    reads: Iterable[Read],
    written: Collection[str],
    source_and_flags: bytes,
) -> dict[str, list[str]]:
    """Each glob whose files the run has all read, with those files.

    `listed` has the time of each listing. A glob that matches a file which the run has `written`
    does not count, since other runs will add such files.
    """
    data = [read for read in reads if not (read.is_checkpoint or is_in_a_cache(read.path))]
    singles = {read.path for read in data if not read.pattern}
    large = [(Path(read.path), read.pattern) for read in data if read.pattern]

    def is_read(name: str) -> bool:
        return name in singles or any(fits(*folder, Path(name)) for folder in large)

    def those_read_whole(globs: Iterable[Listed]) -> Iterator[tuple[str, list[str]]]:
        keys = [read.key for read in data]
        for each in globs:
            if any(map(each.may_match, keys)) and not any(map(each.may_match, written)):
                now, since = files_matching(project, str(each)), listed.get(each, math.inf)
                names = list(filter(is_read, now))
                unread = (project / name for name in {*now} - {*names})
                came_later = all(since < modified(file) <= time.time() for file in unread)
                if names and len(now) <= MOST_LISTED_FILES and came_later:
                    yield str(each), names

    found = dict(those_read_whole(each for each in listed if each.pattern))
    folders = {each.folder for each in listed if not each.pattern}
    explained = set(itertools.chain(*found.values()))
    rest = [read for read in data if not (read.written_by or read.key in explained)]
    return found | dict(those_read_whole(_guesses(rest, folders, source_and_flags)))


def files_matching(project: Path, pattern: str) -> list[str]:
    """The files that match a glob. It stops at one more than `MOST_LISTED_FILES`."""
    found = glob.iglob(pattern, root_dir=project, recursive=True)
    files = (Path(name).as_posix() for name in found if os.path.isfile(project / name))
    return sorted(itertools.islice(files, MOST_LISTED_FILES + 1))


def _guesses(reads: Sequence[Read], folders: Collection[str], source: bytes) -> list[Listed]:
    """A glob for each kind of file of which the run read several that only a listing can name."""
    counts, source = Counter[Listed](), source.replace(b'"', b"'")
    for read in reads:
        file = PurePosixPath(read.key)
        above = list(itertools.takewhile(folders.__contains__, map(str, file.parents)))
        is_search_for_code = "." in above[1:]  # a walk of the whole project
        if above and not is_search_for_code and not _is_named(file.name, source):
            guess = Listed(above[-1], "*/" * (len(above) - 1) + f"*{ending_of(file.name)}")
            counts[guess] += 2 if read.pattern else 1
    return [guess for guess, count in counts.items() if count > 1]


def _is_named(name: str, source: bytes) -> bool:
    """Whether a file's name, or its stem, is in single quotes in the source."""
    stem = name.partition(".")[0]
    spellings = [f"'{name}'", f"/{name}'", *([] if stem.isdigit() else [f"'{stem}'"])]
    return any(os.fsencode(each) in source for each in spellings)
