"""Converts users' values to what JSON can hold, and flattens nested ones to dotted names."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Container, Iterable, Mapping
from enum import Enum
from typing import Any

from tfruns_py.errors import TfrunsError

MAX_NESTING = 20
RUN_DIR_PLACEHOLDER = "{run_dir}"
#: Adapters' functions that read a value without side effects, by the name of the value's class.
OPENERS: dict[str, Callable[[Any], Any]] = {}

_WORDS = {"": None, "~": None, "null": None, "none": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,300})")
_FRACTION = re.compile(r"[-+]?((\d+\.\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+)", re.IGNORECASE)
_NON_FINITE = re.compile(r"[-+]?\.?(inf|nan)", re.IGNORECASE)


class Untyped:
    """Text from a command line or a YAML file, which gets its type from the flag that takes it."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return repr(self.text)

    def guess(self) -> Any:
        """Guess the value from the text, for when no flag gives the type."""
        if self.text.lower() in _WORDS:
            return _WORDS[self.text.lower()]
        if _INTEGER.fullmatch(self.text):
            return int(self.text)
        if _NON_FINITE.fullmatch(self.text):
            return float(self.text.replace(".", ""))
        if _FRACTION.fullmatch(self.text) and math.isfinite(float(self.text)):
            return float(self.text)
        return self.text


def plain(value: Any, *, keep_untyped: bool = False) -> Any:
    """`value` as None, a bool, number or text, or a list or dict of these."""

    def convert(value: Any, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise TfrunsError(f"A value is nested more than {MAX_NESTING} deep.")
        if value is None or type(value) in (bool, int, float):
            return value
        if isinstance(value, Untyped):
            return value if keep_untyped else convert(value.guess(), depth)
        if opener := OPENERS.get(type(value).__name__):
            value = opener(value)
        if isinstance(value, Mapping):
            return {_text(key): convert(item, depth + 1) for key, item in value.items()}
        if isinstance(value, (list, tuple, range)):
            return [convert(item, depth + 1) for item in value]
        inner = value if isinstance(value, type) else _opened(value)
        return _text(value) if inner is value else convert(inner, depth + 1)

    return convert(value, 0)


def _opened(value: Any) -> Any:
    """The data inside a wrapper such as an enum, a dataclass or a tensor, or else `value`."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, (float, int)):  # a subclass, such as ruamel.yaml's
        return float(value) if isinstance(value, float) else int(value)
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=repr)
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name, None) for name in value.__dataclass_fields__}
    if type(value).__name__.endswith("Namespace"):
        return vars(value)
    if type(value).__name__.endswith("ConfigDict") and hasattr(value, "to_dict"):  # ml_collections
        return value.to_dict()
    # NumPy, PyTorch and JAX; TensorFlow and Keras; pydantic.
    for method in ("tolist", "numpy", "model_dump"):
        if hasattr(value, method):
            return getattr(value, method)()
    return value


def _text(value: Any) -> str:
    """`value` as text that is the same in every run: no memory address, and a function's name."""
    if isinstance(value, (str, os.PathLike)):
        text = os.fsdecode(value)
    elif hasattr(value, "read") and hasattr(value, "name"):
        text = str(value.name)
    else:
        text = getattr(value, "__name__", None) or re.sub(r" at 0x\w+>", ">", str(value))
    return str(text).encode(errors="backslashreplace").decode()  # no lone surrogates


def number(value: Any) -> float:
    """The single number in `value`, such as a tensor. An integer stays an integer."""
    if type(value) is float:
        return value
    found = plain(value)
    while isinstance(found, list) and len(found) == 1:
        found = found[0]
    if isinstance(found, (int, float)):
        float(found)  # which raises for an integer that is too large
        return found + 0  # a bool counts as 0 or 1
    if isinstance(found, str) and hasattr(value, "__float__") and not isinstance(value, str):
        return float(value)
    raise TfrunsError(f"{found!r:.60} is not a single number.")


def flatten(tree: Mapping[Any, Any], leaves: Container[str] = (), at: str = "") -> dict[str, Any]:
    """Flatten nested mappings to dotted names. Mappings named in `leaves` are kept whole."""
    flat = {}
    for key, value in tree.items():
        name = f"{at}{key}"
        if isinstance(value, Mapping) and value and name not in leaves:
            flat.update(flatten(value, leaves, f"{name}."))
        else:
            flat[name] = value
    return flat


def untaken(requested: Mapping[str, Any], taken: Container[str]) -> list[str]:
    """The dotted names in `requested` for which neither the name nor a parent is in `taken`."""
    return [name for name in flatten(requested, leaves=taken) if name not in taken]


def find_name(name: str, names: Iterable[str]) -> str | None:
    """The one entry of `names` that matches `name`, ignoring case, hyphens and spaces."""

    def loose(text: str) -> str:
        return re.sub(r"[- ]", "_", text.strip().lower())

    fits = [known for known in names if loose(known) == loose(name)]
    return name if name in fits else fits[0] if len(fits) == 1 else None
