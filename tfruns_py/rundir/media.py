"""The images and tables in a run's event files, whichever library logged them."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfruns_py.common import RANK_FOLDER, RunPaths
from tfruns_py.rundir.curves.event_folder import other_events
from tfruns_py.rundir.curves.events import Place, parse, sound_payloads
from tfruns_py.rundir.curves.names import Origin, name_curves, stable_folder
from tfruns_py.rundir.curves.scans import FEWEST_BYTES_FOR_NUMPY
from tfruns_py.rundir.evaluations import labelled
from tfruns_py.rundir.files import event_files
from tfruns_py.rundir.which_curves import curve_sources, evaluations_with_media
from tfruns_py.tracking import IMAGES, TABLES, TAG_ENDINGS


class Logged(NamedTuple):
    is_table: bool
    tag: str
    step: int
    time: float
    #: An image file's bytes, or a table as JSON.
    content: bytes

    def table(self) -> tuple[list[Any], list[list[Any]], int]:
        """Its columns, its rows, and how many of the first columns label the rows."""
        content = json.loads(self.content)
        return content["columns"], content["rows"], content["index"]


class Media(NamedTuple):
    images: dict[str, Logged]
    tables: dict[str, Logged]


def run_media(paths: RunPaths, step: int | None = None) -> Media:
    """The last that was logged under each name, at any step or at this one.

    They are named as curves are. An evaluation adds those whose names the run does not have.
    """
    files = curve_sources(paths, event_files(paths.root), live=True).files
    own, later = _last_of_each(paths.root, files, step), dict[tuple[bool, str], Logged]()
    for each in evaluations_with_media(paths):
        root = paths.evaluations / each.id
        found = _last_of_each(root, event_files(root), step).items()
        later |= {(kind, labelled(each.label, name)): logged for (kind, name), logged in found}
    named = (own | later | own).items()
    return Media(*({n: each for (is_table, n), each in named if is_table == k} for k in (0, 1)))


def _last_of_each(
    root: Path, files: Sequence[Path], step: int | None
) -> dict[tuple[bool, str], Logged]:
    """Of several ranks, the lowest counts."""
    last: list[dict[Origin, tuple[int, Logged]]] = [{}, {}]
    origins: list[set[Origin]] = [set(), set()]
    for file in files:
        parts = file.parent.relative_to(root).parts
        rank = max((int(m[1]) for part in parts if (m := RANK_FOLDER.fullmatch(part))), default=0)
        for each in logged_in(file):
            origins[each.is_table].add(origin := Origin(stable_folder(parts), each.tag))
            known_rank, known = last[each.is_table].get(origin, (rank, each))
            if step in (None, each.step) and (-rank, each.time) >= (-known_rank, known.time):
                last[each.is_table][origin] = rank, each
    names = list(map(name_curves, origins))
    return {
        (each.is_table, names[each.is_table][origin]): each
        for found in last
        for origin, (_, each) in found.items()
    }


def logged_in(path: Path) -> Iterator[Logged]:
    plugins: dict[str, str] = {}  # only a tag's first event need say what it is
    for event in _events(path):
        for value in event.summary.value:
            own = value.metadata.plugin_data.plugin_name
            plugin, texts = own or plugins.get(value.tag), value.tensor.string_val
            plugins[value.tag], when = plugin or "", (event.step, event.wall_time)
            if value.HasField("image"):
                yield Logged(False, value.tag, *when, value.image.encoded_image_string)
            elif plugin == TABLES and texts:
                yield Logged(True, value.tag.removesuffix(TAG_ENDINGS[TABLES]), *when, texts[0])
            elif plugin == IMAGES:  # TensorFlow's: a width, a height, and then a batch
                for place, content in enumerate(texts[2:]):
                    tag = f"{value.tag}/{place}" if len(texts) > 3 else value.tag
                    yield Logged(False, tag, *when, content)


def _events(path: Path) -> Iterator[Any]:
    with contextlib.suppress(OSError), path.open("rb") as file:
        if (size := path.stat().st_size) < FEWEST_BYTES_FOR_NUMPY:
            yield from filter(None, map(parse, sound_payloads(file, Place(), size, size)))
        else:
            yield from other_events(path, Place(), size, set())
