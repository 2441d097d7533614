"""What a curve is called, given its tag and the folder of its event file."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tfruns_py.layout.paths import RANK_FOLDER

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
