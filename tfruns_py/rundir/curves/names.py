"""What a curve is called, given its tag and the folder of its event file."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from tfruns_py.layout import RANK_FOLDER
from tfruns_py.rundir.events.points import Curve, Outline

SPLITS = ("train", "val", "validation", "test", "eval")
_KERAS_PREFIXES = {"train": "", "validation": "val_"}
_CHANGES_BY_RUN = re.compile(
    r"""(?<!\d)(
        version_\d+
      | 1\d{9,18}(\.\d+)?                                   # seconds since 1970
      | 20\d\d[-_.]?[01]\d[-_.]?[0-3]\d                     # a date,
        ([-_T ]?\d\d([-_:.]?\d\d){1,2}([-_.]\d{3,})?Z?)?    # perhaps with a time
      | ([A-Z][a-z]{2}\d\d_)?\d\d[-:]\d\d[-:]\d\d           # a time, as in PyTorch's default
    )(?!\d)""",
    re.VERBOSE,
)


C = TypeVar("C", Curve, Outline)


class Origin(NamedTuple):
    """Where a curve comes from, in terms that are the same in every run of a script."""

    folder: tuple[str, ...]
    tag: str


def stable_folder(parts: Iterable[str]) -> tuple[str, ...]:
    """A folder's path without its timestamps, version numbers and rank."""
    kept = (_CHANGES_BY_RUN.sub("", part) for part in parts if not RANK_FOLDER.fullmatch(part))
    return tuple(name for part in kept if (name := part.strip("-_. ")))


def name_curves(origins: Iterable[Origin]) -> dict[Origin, str]:
    """The shortest name for each origin that no other has."""
    choices = {origin: _choices(origin) for origin in origins}
    while True:
        claims = defaultdict(list)
        for origin, names in choices.items():
            claims[names[0]].append(origin)
        losers = [
            origin
            for rivals in claims.values()
            for origin in rivals
            if len(choices[origin]) > 1 and not _is_outermost(origin, rivals)
        ]
        if not losers:
            return {origin: names[0] for origin, names in choices.items()}
        for origin in losers:
            choices[origin].pop(0)


def keras_name(origin: Origin) -> str | None:
    """`val_loss` for `validation/epoch_loss`."""
    split = origin.folder[-1] if origin.folder else ""
    if split in _KERAS_PREFIXES and origin.tag.startswith("epoch_"):
        return _KERAS_PREFIXES[split] + origin.tag.removeprefix("epoch_")
    return None


def _choices(origin: Origin) -> list[str]:
    folder, tag = origin
    split = folder[-1] if folder else ""
    names = ["/".join([*folder[start:], tag]) for start in range(len(folder), -1, -1)]
    if name := keras_name(origin):
        names[0] = name
    elif split.lower() in SPLITS:
        del names[0]
    return [*names, f"{'/'.join(folder)}:{tag}"]


def _is_outermost(origin: Origin, rivals: list[Origin]) -> bool:
    """Whether all its rivals lie in folders below its own."""
    depth = len(origin.folder)
    return all(
        rival.folder[:depth] == origin.folder and len(rival.folder) > depth
        for rival in rivals
        if rival != origin
    )


def curves_by_name(
    root: Path, files: Iterable[tuple[Path, Mapping[str, C]]], kind: type[C]
) -> dict[str, C]:
    """Join each file's curves by tag into named ones. Of several ranks, the lowest counts."""
    folders: dict[Path, dict[str, C]] = defaultdict(lambda: defaultdict(kind))
    for path, curves in files:
        for tag, curve in curves.items():
            folders[path.parent][tag].extend(curve)
    pieces: dict[Origin, list[tuple[int, C]]] = defaultdict(list)
    for folder, curves in folders.items():
        parts = folder.parts[len(root.parts) :]
        ranks = [int(match[1]) for part in parts if (match := RANK_FOLDER.fullmatch(part))]
        stable, rank = stable_folder(parts), max(ranks, default=0)
        for tag, curve in curves.items():
            pieces[Origin(stable, tag)].append((rank, curve))

    def is_repeated(origin: Origin) -> bool:
        """Whether this is the TensorBoard callback's copy of what we recorded from Keras' `fit`."""
        name = keras_name(origin)
        ours = [curve for s in pieces if s.tag == name for _, curve in pieces[s]] if name else []
        known = {repr(value) for curve in ours for value in array("f", curve.tail)}
        return any(repr(value) in known for value in pieces[origin][-1][1].tail[-2:])

    named: dict[str, C] = defaultdict(kind)
    for origin, name in name_curves([s for s in pieces if not is_repeated(s)]).items():
        lowest = min(rank for rank, _ in pieces[origin])
        for rank, curve in pieces[origin]:
            if rank == lowest:
                named[name].extend(curve)
    return dict(named)
