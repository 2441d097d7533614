"""What a curve is called, given its tag and the folder of its event file."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tfruns_py.record.paths import RANK_FOLDER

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


class Source(NamedTuple):
    """Where a curve comes from, in terms that are the same in every run of a script."""

    folder: tuple[str, ...]
    tag: str


def stable_folder(parts: Iterable[str]) -> tuple[str, ...]:
    """A folder's path without its timestamps, version numbers and rank."""
    kept = (_CHANGES_BY_RUN.sub("", part) for part in parts if not RANK_FOLDER.fullmatch(part))
    return tuple(name for part in kept if (name := part.strip("-_. ")))


def name_curves(sources: Iterable[Source]) -> dict[Source, str]:
    """The shortest name for each source that no other has."""
    choices = {source: _choices(source) for source in sources}
    while True:
        claims = defaultdict(list)
        for source, names in choices.items():
            claims[names[0]].append(source)
        losers = [
            source
            for rivals in claims.values()
            for source in rivals
            if len(choices[source]) > 1 and not _is_outermost(source, rivals)
        ]
        if not losers:
            return {source: names[0] for source, names in choices.items()}
        for source in losers:
            choices[source].pop(0)


def keras_name(source: Source) -> str | None:
    """`val_loss` for `validation/epoch_loss`."""
    split = source.folder[-1] if source.folder else ""
    if split in _KERAS_PREFIXES and source.tag.startswith("epoch_"):
        return _KERAS_PREFIXES[split] + source.tag.removeprefix("epoch_")
    return None


def _choices(source: Source) -> list[str]:
    folder, tag = source
    split = folder[-1] if folder else ""
    names = ["/".join([*folder[start:], tag]) for start in range(len(folder), -1, -1)]
    if name := keras_name(source):
        names[0] = name
    elif split.lower() in SPLITS:
        del names[0]
    return [*names, f"{'/'.join(folder)}:{tag}"]


def _is_outermost(source: Source, rivals: list[Source]) -> bool:
    """Whether all its rivals lie in folders below its own."""
    depth = len(source.folder)
    return all(
        rival.folder[:depth] == source.folder and len(rival.folder) > depth
        for rival in rivals
        if rival != source
    )
