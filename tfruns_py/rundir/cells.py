"""Any value as (kind, number, text), so that SQL compares it as Python would.

Two values of one kind compare as their (number, text) pairs do. No part is ever NULL or NaN,
on which databases disagree, and no integer is too large.
"""

import json
import math
import sys
from datetime import datetime
from typing import Any, NamedTuple

# The kinds, in the order in which they sort. MISSING is None or NaN.
NUMBER, TIME, BOOLEAN, TEXT, LIST, MISSING = range(6)
# PostgreSQL takes no NUL in text. This keeps texts apart, and in order.
_WITHOUT_NUL = {0: "\x01\x01", 1: "\x01\x02"}


class Cell(NamedTuple):
    kind: int
    number: float = 0.0
    text: str = ""


def cell(value: Any) -> Cell:
    match value:
        case None:
            return Cell(MISSING)
        case bool():
            return Cell(BOOLEAN, float(value))
        case float():
            return Cell(MISSING) if math.isnan(value) else Cell(NUMBER, value)
        case int():
            return _integer(value)
        case str():
            return Cell(TEXT, text=value.translate(_WITHOUT_NUL))
        case datetime():
            return Cell(TIME, value.timestamp())
    return Cell(LIST, text=json.dumps(_canonical(value), sort_keys=True))


def _integer(value: int) -> Cell:
    """The greatest float that is not above `value`, and what is left as text that sorts."""
    if abs(value) <= 2**53:
        return Cell(NUMBER, float(value))
    limit = int(sys.float_info.max)
    value = max(value, -limit)
    floor = float(min(value, limit))
    if floor > value:
        floor = math.nextafter(floor, -math.inf)
    rest = f"{value - int(floor):x}"
    return Cell(NUMBER, floor, "" if rest == "0" else f"{len(rest):08}{rest}")


def _canonical(value: Any) -> Any:
    """Spell 1.0 as 1, so that equal lists have equal texts."""
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
