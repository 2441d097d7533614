"""Reads the images and tables in a run's event files, whichever library logged them."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tfruns_py.common import RunPaths
from tfruns_py.rundir.curves.event_folder import other_events
from tfruns_py.rundir.curves.events import ReadPosition, read_events
from tfruns_py.rundir.curves.names import Origin, name_curves, rank_of, stable_folder
from tfruns_py.rundir.curves.scans import FEWEST_BYTES_FOR_NUMPY
from tfruns_py.rundir.evaluations import labelled
from tfruns_py.rundir.files import event_files
from tfruns_py.rundir.record import attempt_starts
from tfruns_py.rundir.which_curves import curve_sources, evaluations_with_media
from tfruns_py.tracking import IMAGES, TABLES, TAG_ENDINGS

#: The prefix for an unlabelled evaluation's image or table whose name the run has too.
UNLABELLED = "evaluation"


class Logged(NamedTuple):
    is_table: bool
    tag: str
    step: int
    time: float
    #: An image file's bytes, or a table as JSON.
    content: bytes

    def table(self) -> tuple[list[Any], list[list[Any]], int]:
        """Return the table's column names, its rows, and how many leading columns are its index."""
        content = json.loads(self.content)
        return content["columns"], content["rows"], content["index"]


class Media(NamedTuple):
    images: dict[str, Logged]
    tables: dict[str, Logged]


def run_media(paths: RunPaths, step: int | None = None) -> Media:
    """Return the last image and table of each name, at any step or at the given `step`.

    They are named like curves. An evaluation's names get its label, and also `evaluation/` in front
    if the run has the same name.
    """
    own, evaluations = own_media(paths, step), evaluations_with_media(paths)
    taken = own_media(paths) if evaluations and step is not None else own
    for each in evaluations:
        added = own_media(paths.at(paths.evaluations / each.id), step)
        for (is_table, name), logged in added.items():
            name = labelled(each.label, name)
            is_taken = (is_table, name) in taken
            own = own | {(is_table, f"{UNLABELLED}/{name}" if is_taken else name): logged}
    return Media(*({n: v for (is_table, n), v in own.items() if is_table == k} for k in (0, 1)))


def own_media(paths: RunPaths, step: int | None = None) -> dict[tuple[bool, str], Logged]:
    """Return the run's own images and tables, without evaluations', by (is_table, name)."""
    files = curve_sources(paths, event_files(paths.root), live=True).files
    resumes = attempt_starts(paths)[1:]
    by_origin: list[dict[Origin, tuple[int, Logged]]] = [{}, {}]
    origins: list[set[Origin]] = [set(), set()]
    for file in files:
        parts = file.parent.relative_to(paths.root).parts
        rank = rank_of(parts)
        for each in _logged_in(file):
            origins[each.is_table].add(origin := Origin(stable_folder(parts), each.tag))
            known_rank, known = (last := by_origin[each.is_table]).get(origin, (rank, each))
            if step in (None, each.step) and (-rank, each.time) >= (-known_rank, known.time):
                last[origin] = rank, each  # of several ranks, the lowest counts
            elif each.step < known.step and any(known.time < t <= each.time for t in resumes):
                del last[origin]  # a resume restarted from an earlier step
    names = list(map(name_curves, origins))
    return {
        (each.is_table, names[each.is_table][origin]): each
        for found in by_origin
        for origin, (_, each) in found.items()
    }


def _logged_in(path: Path) -> Iterator[Logged]:
    plugins: dict[str, str] = {}  # a writer may name the plugin only in a tag's first event
    for event in _events(path):
        for value in event.summary.value:
            own = value.metadata.plugin_data.plugin_name
            plugin, texts = own or plugins.get(value.tag), value.tensor.string_val
            plugins[value.tag], when = plugin or "", (event.step, event.wall_time)
            if value.HasField("image"):
                yield Logged(False, value.tag, *when, value.image.encoded_image_string)
            elif plugin == TABLES and texts:
                yield Logged(True, value.tag.removesuffix(TAG_ENDINGS[TABLES]), *when, texts[0])
            elif plugin == IMAGES:  # TensorFlow's format: width, height, then the images
                for place, content in enumerate(texts[2:]):
                    tag = f"{value.tag}/{place}" if len(texts) > 3 else value.tag
                    yield Logged(False, tag, *when, content)


def _events(path: Path) -> Iterator[Any]:
    with contextlib.suppress(OSError):
        if (size := path.stat().st_size) < FEWEST_BYTES_FOR_NUMPY:
            yield from read_events(path)
        else:
            yield from other_events(path, ReadPosition(), size, set())
