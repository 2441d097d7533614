"""All the curves under a folder, put together from its event files."""

import os
from array import array
from collections import defaultdict
from pathlib import Path

from tfruns_py.record.paths import META, RANK_FOLDER
from tfruns_py.rundir.curve import Curve
from tfruns_py.rundir.curve_names import Source, keras_name, name_curves, stable_folder


def event_files(root: Path) -> list[Path]:
    return files_under(root, "tfevents")


def files_under(root: Path, part_of_name: str = "") -> list[Path]:
    """Less our own, and less hidden ones, which are copies in the making."""
    found = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != META]
        found += [Path(folder, name) for name in names if part_of_name in name and name[0] != "."]
    return sorted(found)


def read_curves(root: Path, files: list[Path], live: bool) -> tuple[dict[str, Curve], list[str]]:
    """The curves by name, and what is wrong with the files. A live run's may end abruptly."""
    by_folder, problems = _read_folders(root, files, live)
    pieces: dict[Source, list[tuple[int, Curve]]] = defaultdict(list)
    for folder, curves in by_folder.items():
        ranks = [int(match[1]) for part in folder.parts if (match := RANK_FOLDER.fullmatch(part))]
        for tag, curve in curves.items():
            if curve.steps:
                source = Source(stable_folder(folder.parts), tag)
                pieces[source].append((max(ranks, default=0), curve))

    for source in [source for source in pieces if _is_repeated(source, pieces)]:
        del pieces[source]
    named: dict[str, Curve] = defaultdict(Curve)
    for source, name in name_curves(pieces).items():
        lowest = min(rank for rank, _ in pieces[source])
        for rank, curve in pieces[source]:
            if rank == lowest:
                named[name].extend(curve)
    return dict(named), problems


def _is_repeated(source: Source, pieces: dict[Source, list[tuple[int, Curve]]]) -> bool:
    """Whether this is the TensorBoard callback's copy of what we recorded from Keras' `fit`."""
    name = keras_name(source)
    ours = [curve for s in pieces if s.tag == name for _, curve in pieces[s]] if name else []
    known = {repr(value) for curve in ours for value in array("f", curve.values)}
    return bool(ours) and all(repr(v) in known for _, c in pieces[source] for v in c.values)


def _read_folders(
    root: Path, paths: list[Path], live: bool
) -> tuple[dict[Path, dict[str, Curve]], list[str]]:
    """Each folder's curves by tag, oldest folder first. A later file rewinds the earlier ones."""
    files, problems = [], []
    for path in paths:
        from tfruns_py.rundir.event_file import read_event_file  # protobuf is slow to load

        name = path.relative_to(root)
        try:
            file = read_event_file(path)
        except OSError as error:
            problems.append(f"{name} cannot be read: {error.strerror}.")
            continue
        if file.is_damaged or (file.is_cut_short and not live):
            fault = "damaged" if file.is_damaged else "cut short"
            problems.append(f"{name} is {fault}; its sound records were kept.")
        files.append((name, file))

    folders: dict[Path, dict[str, Curve]] = defaultdict(lambda: defaultdict(Curve))
    # Names that tie on time end in a counter, so the shorter one is the older.
    for name, file in sorted(files, key=lambda pair: (pair[1].started, len(pair[0].name))):
        curves = folders[name.parent]
        for step, time in file.purges:
            for curve in curves.values():
                curve.rewind(step, written_by=time)
        for tag, later in file.curves.items():
            if later.steps:
                curves[tag].rewind(later.steps[0])
                curves[tag].extend(later)
    return folders, problems
