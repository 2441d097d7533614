"""Names each curve from its tag and the folder of its event file, and removes duplicates.

The same metric can reach a run in several ways: a trainer passes its numbers on to TensorBoard and
to trackers, and a script may call several of those itself. Two curves from different sources are
duplicates if their names have the same words and they share a value. Steps are not compared, since
each library counts its own. The most direct source is kept: the script's own events first, then the
`REPORTING_LIBRARIES` in their order.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfruns_py.common import RANK_FOLDER, REPORTING_LIBRARIES, without_stamps
from tfruns_py.rundir.curves.points import C, Curve, Outline
from tfruns_py.tracking import OWN_ENDING, PROGRAM_KEY

SPLITS = ("train", "val", "validation", "test", "eval")
_KERAS_PREFIXES = {"train": "", "validation": "val_"}
_NOT_IN_TAGS = re.compile(r"[^-\w.]")  # tensorboardX replaces these in a tag, but not in a path
#: The words that trainers add to a name for one tracker and not for another.
_ADDED_WORDS = {"train", "epoch"}


@dataclass(frozen=True)
class Origin:
    """Where a curve comes from, in terms that are the same in every run of a script."""

    folder: tuple[str, ...]
    tag: str
    #: How many of the folder's last parts are a key of `add_scalars`. Every name includes them.
    key_parts: int = field(default=0, compare=False)
    #: The library that the script reported the curve to, if our hook wrote the event file.
    library: str = ""


def add_scalars_key(below: Sequence[str], tags: Collection[str]) -> Sequence[str]:
    """If `add_scalars` made the subfolder `below`, return the parts of it that are the key.

    For the tag `a/b` and the key `c/d`, PyTorch writes to `a_b_c/d`, and tensorboardX to `a/b/c/d`.
    """
    path = "/".join(below)
    prefixes = [_NOT_IN_TAGS.sub("_", f"{tag}/") for tag in tags]
    if prefixes and all(map(_NOT_IN_TAGS.sub("_", path).startswith, prefixes)):
        return below[path[: len(min(prefixes))].count("/") :]
    return ()


def stable_folder(parts: Iterable[str]) -> tuple[str, ...]:
    """Return a folder's path without timestamps, version numbers, rank and program."""
    own = (
        part for part in parts if not (RANK_FOLDER.fullmatch(part) or PROGRAM_KEY.fullmatch(part))
    )
    kept = map(without_stamps, own)
    return tuple(name for part in kept if (name := part.strip("-_. ")))


def rank_of(parts: Iterable[str]) -> int:
    """Return the rank of the process whose logs are in this folder."""
    return max((int(m[1]) for part in parts if (m := RANK_FOLDER.fullmatch(part))), default=0)


def name_curves(origins: Iterable[Origin]) -> dict[Origin, str]:
    """Give each origin the shortest name that no other origin has."""
    choices = {origin: _candidate_names(origin) for origin in origins}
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
    """Return Keras' own name for a curve, such as `val_loss` for `validation/epoch_loss`."""
    split = origin.folder[-1] if origin.folder else ""
    if split in _KERAS_PREFIXES and origin.tag.startswith("epoch_") and not origin.key_parts:
        return _KERAS_PREFIXES[split] + origin.tag.removeprefix("epoch_")
    return None


def _candidate_names(origin: Origin) -> list[str]:
    folder, tag = origin.folder, origin.tag
    split = folder[-1] if folder else ""
    names = ["/".join([*folder[start:], tag]) for start in range(len(folder), -1, -1)]
    if origin.key_parts:
        del names[: origin.key_parts]
    elif name := keras_name(origin):
        names[0] = name
    elif split.lower() in SPLITS:
        del names[0]
    return [*names, f"{'/'.join(folder)}:{tag}"]


def _is_outermost(origin: Origin, rivals: list[Origin]) -> bool:
    """Whether all other origins that want the same name are in subfolders of this one's."""
    depth = len(origin.folder)
    return all(
        rival.folder[:depth] == origin.folder and len(rival.folder) > depth
        for rival in rivals
        if rival != origin
    )


def curves_by_name(
    root: Path, files: Mapping[Path, tuple[float, Mapping[str, C]]], kind: type[C]
) -> dict[str, C]:
    """Name and join the curves of `files`, which gives each file's start and curves, oldest first.

    If several ranks have a curve, the lowest rank's is used.
    """
    folders = {path: path.parent.parts[len(root.parts) :] for path in files}
    tags: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for path, (_, by_tag) in files.items():
        if not path.name.endswith(OWN_ENDING):  # our writer has no `add_scalars`
            tags[folders[path]].update(by_tag)

    ranks: dict[Origin, dict[int, list[tuple[float, C]]]] = defaultdict(lambda: defaultdict(list))
    for path, (started, by_tag) in files.items():
        parts = folders[path]
        writers = (depth for depth in range(len(parts)) if parts[:depth] in tags)
        keys = (add_scalars_key(parts[depth:], tags.get(parts, ())) for depth in writers)
        key: Sequence[str] = next((key for key in keys if key), ())
        above: Sequence[str] = parts[: len(parts) - len(key)]
        rank = rank_of(above)
        folder = *stable_folder(above), *key
        is_reported = path.name.endswith(OWN_ENDING) and path.parent.name in REPORTING_LIBRARIES
        library = parts[-1] if is_reported else ""
        for tag, curve in by_tag.items():
            ranks[Origin(folder, tag, len(key), library)][rank].append((started, curve))
    curves = {origin: kind.merged(pieces[min(pieces)]) for origin, pieces in ranks.items()}
    reported = {(o.library, o.tag): curves.pop(o) for o in list(curves) if o.library}

    def is_repeated(origin: Origin) -> bool:
        """Whether this is the TensorBoard callback's copy of what we recorded from Keras' `fit`."""
        name = keras_name(origin)
        ours = [curve for other, curve in curves.items() if other.tag == name] if name else []
        known = {repr(value) for curve in ours for value in array("f", curve.tail)}
        return any(repr(value) in known for value in curves[origin].tail[-2:])

    names = name_curves([origin for origin in curves if not is_repeated(origin)])
    return _with_reported({name: curves[origin] for origin, name in names.items()}, reported)


def _with_reported(logged: Mapping[str, C], reported: Mapping[tuple[str, str], C]) -> dict[str, C]:
    """Add the `reported` curves, keyed by (library, name), that are not duplicates.

    A different curve whose name is already taken is called `library/name`.
    """
    curves = dict(logged)
    alike: dict[frozenset[str], list[tuple[str, str]]] = defaultdict(list)
    for name in logged if reported else ():
        alike[_words(name)].append(("", name))
    for library, name in sorted(reported, key=lambda pair: REPORTING_LIBRARIES.index(pair[0])):
        curve, earlier = reported[library, name], alike[_words(name)]
        others = [other for way, other in earlier if way != library]
        same = [other for other in others if _signature(curves[other]) & _signature(curve)]
        if not same:
            free = f"{library}/{name}" if name in curves else name
            curves[free] = curve
            earlier.append((library, free))
        elif len(same) == len(curves[same[0]].tail) == 1 < len(curve.tail):
            curves[same[0]] = curve  # prefer the full curve to `add_hparams`' final value
    return curves


def _words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"(?:[^\W_]|[^\x00-\x7f])+", name.lower())) - _ADDED_WORDS


def _signature(curve: Curve | Outline) -> set[str]:
    """Return a curve's last values and its extremes, which match even if one writer lags behind."""
    outline = curve if isinstance(curve, Outline) else curve.outline()
    return set(map(repr, array("f", [*outline.tail, outline.least, outline.greatest])))
