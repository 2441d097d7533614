"""Prepares the images and tables of a page. For several runs, matching ones share a row."""

import base64
import contextlib
import io
import mimetypes
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfruns_py.common import Privacy, RunPaths, mask_message, without_stamps
from tfruns_py.display import counted
from tfruns_py.query import Run, columns_of, is_numeric, media_of
from tfruns_py.rundir import Logged
from tfruns_py.store import fetch
from tfruns_py.text import brief, differing_columns
from tfruns_py.tracking.images import encoded

#: Limits in bytes: for all images of a run's page, of a comparison, and for a single image.
_ROOM_OF_ONE_RUN, _ROOM_OF_SEVERAL, _ROOM_OF_AN_IMAGE = 1_200_000, 4_000_000, 150_000
_MOST_NAMES, _MOST_IMAGES = 40, 400
_LARGEST_SIDE, _SMALL_SIDE = 900, 150
_LONGEST_SERIES = 12
_MOST_ROWS, _MOST_COLUMNS, _LONGEST_CELL = 50, 30, 500
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP", "TIFF")
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e-?\d+)?")


@dataclass(frozen=True)
class Picture:
    #: A `data:` URL.
    url: str
    #: Whether the image is so small that the page enlarges it.
    is_small: bool
    caption: str


@dataclass(frozen=True)
class ShownTable:
    headings: list[str]
    rows: list[list[str]]
    #: Whether each column is numeric.
    are_numbers: list[bool]
    #: How many of the first columns label the rows.
    index: int
    caption: str


@dataclass(frozen=True)
class PageMedia:
    """By name, each run's image or table. None stands for a run that has none of that name."""

    images: dict[str, list[Picture | None]]
    tables: dict[str, list[ShownTable | None]]
    #: How many `Images` and `Tables` did not fit on the page.
    left_out: dict[str, int]


def side_by_side(runs: Sequence[Run]) -> PageMedia:
    logged, (saved, cut) = [media_of(run.run_dir) for run in runs], _lined_up(runs)
    images = columns_of([own.images for own in logged])
    total, most = len(images) + len(saved), max(1, min(_MOST_NAMES, _MOST_IMAGES // len(runs)))
    images = dict([*images.items()][:most])
    saved = dict([*saved.items()][: most - len(images)])
    room = _ROOM_OF_ONE_RUN if len(runs) == 1 else _ROOM_OF_SEVERAL
    share = min(_ROOM_OF_AN_IMAGE, room // max(1, len(runs) * (len(images) + len(saved))))
    rows = {
        name: [each and _picture(each.content, f"step {each.step}", share) for each in row]
        for name, row in images.items()
    }
    files = [
        _file_pictures(run, [row[n] for row in saved.values()], share) for n, run in enumerate(runs)
    ]
    for name, row in zip(saved, zip(*files, strict=True), strict=True):
        rows[f"{name} (file)" if name in rows else name] = list(row)
    rows = {name: row for name, row in rows.items() if any(row)}
    tables = [*columns_of([own.tables for own in logged]).items()]
    shown = {name: [each and _table(each) for each in row] for name, row in tables[:_MOST_NAMES]}
    left_out = {
        "Images": total + cut - len(images) - len(saved),
        "Tables": len(tables) - len(shown),
    }
    return PageMedia(rows, shown, left_out)


def _lined_up(runs: Sequence[Run]) -> tuple[dict[str, list[str | None]], int]:
    """Match the runs' image files into rows. Also return the most files cut from any one run.

    Paths may contain a time, an epoch or a flag's value. So files are matched by the vaguest form
    of their path that is still unique within each run. The rows that most runs have come first.
    """
    flags = differing_columns(columns_of([run.flags for run in runs]))
    every = [
        {
            name: _forms(name, [run.id, *(run.flags.get(flag) for flag in flags)])
            for name in run.provenance.file_sizes
            if _mime_type(name).startswith("image/")
        }
        for run in runs
    ]
    is_roomy = len(runs) == 1 and len(every[0]) <= _MOST_NAMES
    forms = every if is_roomy else _with_series_cut(every)
    uses = [Counter(form for each in own.values() for form in set(each)) for own in forms]
    rows: dict[str, list[str | None]] = defaultdict(lambda: [None] * len(runs))
    for index, own in enumerate(forms):
        for name, choices in own.items():
            fitting = (form for form in choices if all(used[form] <= 1 for used in uses))
            rows[next(fitting, name)][index] = name
    named = {
        names.pop() if len(names := {*filter(None, row)}) == 1 else form: row
        for form, row in sorted(rows.items(), key=lambda pair: pair[1].count(None))
    }
    return named, max(len(whole) - len(cut) for whole, cut in zip(every, forms, strict=True))


class _Forms(NamedTuple):
    """Patterns for a path, the vaguest first. All hide flag values, and vague ones all numbers."""

    vague_name: str
    name: str
    vague_path: str
    path: str


def _forms(path: str, values: Iterable[object]) -> _Forms:
    own = [re.escape(value) for value in values if isinstance(value, str) and value]
    plain = re.sub(rf"(?<![^\W_])({'|'.join(own)})(?![^\W\d_])", "*", path)
    vague = re.sub(r"\*+", "*", _NUMBER.sub("*", plain))
    names = PurePosixPath(vague).name, PurePosixPath(plain).name
    return _Forms(*names, vague, without_stamps(plain))


def _with_series_cut(by_run: Sequence[dict[str, _Forms]]) -> list[dict[str, _Forms]]:
    """Keep only the last file of a series that is long, or that runs numbered differently.

    A series is a set of files whose paths differ only by numbers, such as one image per epoch.
    """
    series: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for index, own in enumerate(by_run):
        for name in sorted(own, key=lambda n: [int(k) for k in _NUMBER.findall(n) if k.isdigit()]):
            series[own[name].vague_path][index].append(name)
    kept = list(map(dict, by_run))
    for members in series.values():
        ways = {frozenset(by_run[n][name].name for name in own) for n, own in members.items()}
        if len(ways) > 1 or max(map(len, members.values())) > _LONGEST_SERIES:
            for index, name in ((n, name) for n, own in members.items() for name in own[:-1]):
                del kept[index][name]
    return kept


def _file_pictures(run: Run, names: Sequence[str | None], room: int) -> list[Picture | None]:
    if any(names):
        fetch([run.run_dir], names.__contains__)
    may_show = Privacy(RunPaths(run.run_dir)).may_show

    def picture(name: str | None) -> Picture | None:
        with contextlib.suppress(OSError):
            if name and may_show(name):
                return _picture((run.run_dir / name).read_bytes(), name, room, _mime_type(name))
        return None

    return list(map(picture, names))


def _mime_type(name: str) -> str:
    return mimetypes.guess_type(f"x{PurePosixPath(name).suffix}")[0] or ""


def _picture(content: bytes, caption: str, room: int, kind: str = "") -> Picture | None:
    """Scale an image down to fit in `room` bytes. Return None if it is unreadable or too large."""
    is_small = False
    if kind != "image/svg+xml":
        try:
            with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
                kind, side = Image.MIME[str(image.format)], min(max(image.size), _LARGEST_SIDE)
                is_small = side < _SMALL_SIDE
                if len(content) > room or kind == "image/tiff":
                    content, kind = _scaled_down(image, side, room), "image/webp"
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            return None
    url = f"data:{kind};base64,{base64.b64encode(content).decode()}"
    return Picture(url, is_small, caption) if len(content) <= room else None


def _scaled_down(image: Image.Image, side: int, room: int) -> bytes:
    if image.mode[0] in "FI":  # `convert` would clip pixels of more than 8 bits
        image = Image.open(io.BytesIO(encoded(np.array(image))))
    while True:
        image.thumbnail((side, side))
        image.convert("RGBA").save(content := io.BytesIO(), "webp")
        if content.tell() <= room or not (side := side * 2 // 3):
            return content.getvalue()


def _table(logged: Logged) -> ShownTable | None:
    def texts(cells: Sequence[object]) -> list[str]:
        return [mask_message(brief(c), is_data=True)[:_LONGEST_CELL] for c in cells[:_MOST_COLUMNS]]

    with contextlib.suppress(ValueError, LookupError, TypeError):
        columns, rows, index = logged.table()
        shown, caption = rows[:_MOST_ROWS], f"step {logged.step}"
        if len(rows) > _MOST_ROWS or len(columns) > _MOST_COLUMNS:
            caption += f", part of {counted(len(rows), 'row')} by {counted(len(columns), 'column')}"
        numbers = [is_numeric(row[n] for row in shown) for n in range(len(columns))]
        return ShownTable(texts(columns), list(map(texts, shown)), numbers, index, caption)
    return None
