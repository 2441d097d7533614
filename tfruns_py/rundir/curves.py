"""All the curves under a folder, put together from its event files."""

import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from tfruns_py.record.paths import EVENTS, META, RANK_FOLDER
from tfruns_py.rundir.curve import Curve, Outline
from tfruns_py.rundir.curve_names import Source, keras_name, name_curves, stable_folder
from tfruns_py.rundir.event_file import Reader, read_event_file

C = TypeVar("C", Curve, Outline)
R = TypeVar("R", bound=Reader)


def event_files(root: Path) -> list[Path]:
    return files_under(root, EVENTS)


def files_under(root: Path, part_of_name: str = "") -> list[Path]:
    """Less our own, and less hidden ones, which are copies in the making."""
    found = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != META]
        found += [Path(folder, name) for name in names if part_of_name in name and name[0] != "."]
    return sorted(found)


def read_curves(root: Path, files: list[Path], live: bool) -> tuple[dict[str, Curve], list[str]]:
    """The curves by name, and what is wrong with the files.

    A later file rewinds what was written before it began. Writers that overlap keep all they log.
    """
    found, problems = oldest_first(root, files, live, read_event_file)
    folders: dict[Path, dict[str, Curve]] = defaultdict(lambda: defaultdict(Curve))
    for path, file in found:
        curves = folders[path.parent]
        for purge in file.purges:
            for curve in curves.values():
                curve.rewind(purge.step, written_by=purge.time)
        for tag, later in file.curves.items():
            if later:
                curves[tag].rewind(later.steps[0], written_by=file.started)
                curves[tag].extend(later)
    return by_name(root, folders, Curve), problems


def oldest_first(
    root: Path, files: list[Path], live: bool, read: Callable[[Path], R]
) -> tuple[list[tuple[Path, R]], list[str]]:
    """Each file as read, and what is wrong with them. A live run's may end abruptly."""
    found, problems = [], []
    for path in files:
        try:
            file = read(path)
        except OSError as error:
            problems.append(f"{path.relative_to(root)} cannot be read: {error.strerror}.")
            continue
        if file.is_damaged or (file.is_cut_short and not live):
            fault = "damaged" if file.is_damaged else "cut short"
            problems.append(f"{path.relative_to(root)} is {fault}; its sound records were kept.")
        found.append((path, file))
    # Names that tie on time end in a counter, so the shorter one is the older.
    return sorted(found, key=lambda pair: (pair[1].started, len(pair[0].name))), problems


def by_name(root: Path, folders: Mapping[Path, Mapping[str, C]], kind: type[C]) -> dict[str, C]:
    """From each folder's curves by tag. Where several ranks log one, the lowest counts."""
    pieces: dict[Source, list[tuple[int, C]]] = defaultdict(list)
    for folder, curves in folders.items():
        parts = folder.parts[len(root.parts) :]
        ranks = [int(match[1]) for part in parts if (match := RANK_FOLDER.fullmatch(part))]
        stable, rank = stable_folder(parts), max(ranks, default=0)
        for tag, curve in curves.items():
            if curve:
                pieces[Source(stable, tag)].append((rank, curve))

    def is_repeated(source: Source) -> bool:
        """Whether this is the TensorBoard callback's copy of what we recorded from Keras' `fit`."""
        name = keras_name(source)
        ours = [curve for s in pieces if s.tag == name for _, curve in pieces[s]] if name else []
        known = {repr(value) for curve in ours for value in array("f", curve.tail)}
        return any(repr(value) in known for value in pieces[source][-1][1].tail[-2:])

    named: dict[str, C] = defaultdict(kind)
    for source, name in name_curves([s for s in pieces if not is_repeated(s)]).items():
        lowest = min(rank for rank, _ in pieces[source])
        for rank, curve in pieces[source]:
            if rank == lowest:
                named[name].extend(curve)
    return dict(named)
