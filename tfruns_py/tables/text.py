"""Values as text."""

import json
import re
from datetime import datetime
from typing import Any

from tfruns_py.common import plain

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")


def exact(value: Any) -> str:
    """Text from which the value can be read back."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    value = plain(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)


def brief(value: Any, digits: int = 6) -> str:
    """One line for a person. A small number keeps its digits, and is never rounded to 0."""
    if isinstance(value, float):
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    if isinstance(value, list):
        return ", ".join(f"[{brief(v)}]" if isinstance(v, list) else brief(v) for v in value)
    return re.sub(r"[\t\n]", " ", visible(exact(value)))


def visible(text: str) -> str:
    """With control characters spelled out, so that a terminal or a parser cannot act on them."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def span(seconds: float) -> str:
    """`4.2s`, `3m 05s` or `26h 40m`."""
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def size(count: float) -> str:
    """`512 B`, `1.2 MB` or `340 GB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"
