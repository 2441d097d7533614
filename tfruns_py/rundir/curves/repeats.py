"""Makes one curve of a number that reached a run in several ways.

A trainer hands its numbers on to TensorBoard and to trackers, and a script may call several of
those itself. Two curves that came in different ways are one if their names have the same words and
they share a value. The one that came most directly stands for both: the script's own events, and
then the `REPORTING_LIBRARIES` in their order. Steps say nothing, since each library counts its own.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Mapping
from typing import TypeVar

from tfruns_py.common import REPORTING_LIBRARIES
from tfruns_py.rundir.events.points import Curve, Outline

#: The words that trainers add to a name for one tracker and not for another.
_ADDED_WORDS = {"train", "epoch"}

C = TypeVar("C", Curve, Outline)


def with_reported(logged: Mapping[str, C], reported: Mapping[tuple[str, str], C]) -> dict[str, C]:
    """The curves that were `logged`, and those by library and name that repeat no other.

    Other numbers under a name that is taken are called `library/name`.
    """
    curves = dict(logged)
    alike: dict[frozenset[str], list[tuple[str, str]]] = defaultdict(list)
    for name in logged if reported else ():
        alike[_words(name)].append(("", name))
    for library, name in sorted(reported, key=lambda pair: REPORTING_LIBRARIES.index(pair[0])):
        curve, earlier = reported[library, name], alike[_words(name)]
        others = [other for way, other in earlier if way != library]
        same = [other for other in others if _marks(curves[other]) & _marks(curve)]
        if not same:
            free = f"{library}/{name}" if name in curves else name
            curves[free] = curve
            earlier.append((library, free))
        elif len(same) == len(curves[same[0]].tail) == 1 < len(curve.tail):
            curves[same[0]] = curve  # a final value, as `add_hparams` logs, is not the whole curve
    return curves


def _words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"(?:[^\W_]|[^\x00-\x7f])+", name.lower())) - _ADDED_WORDS


def _marks(curve: Curve | Outline) -> set[str]:
    """A curve's last values, and its extremes, which match even while one writer lags behind."""
    outline = curve if isinstance(curve, Outline) else curve.outline()
    return set(map(repr, array("f", [*outline.tail, outline.least, outline.greatest])))
