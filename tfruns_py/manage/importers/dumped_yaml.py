"""Reads YAML that a program dumped, which may describe Python objects with `!!python/` tags.

The tags are only parsed here: nothing that the file names is imported or run.
"""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import yaml
from yaml.constructor import SafeConstructor

from tfruns_py.common import MAX_NESTING, flatten
from tfruns_py.tracking.flags import read_small_file

_PYTHON = "tag:yaml.org,2002:python/"
_MOST_VALUES = 100_000
LONGEST_VALUE = 1000
UNKNOWN = "\0"  # in place of a value that gets no column
_NUMPY_TYPE = re.compile(r"[biufU]\d+")  # no objects, which would be pointers


class _UnreadableError(Exception):
    """A dumped object whose value cannot be worked out without running code."""


def read_dumped(file: Path, logged: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The mapping in a YAML file that a program wrote. Raises `OSError` or `ValueError`.

    `logged` is what the program's event files have for the same names.
    """
    try:
        root = yaml.compose(read_small_file(file), yaml.SafeLoader)
        return _NodeReader(logged or {}).mapping(root, ())
    except (yaml.YAMLError, _UnreadableError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1} of {file.name}" if mark else file.name
        raise ValueError(f"{where} is not YAML with 'name: value' pairs") from None


class _NodeReader:
    """Turns YAML nodes into values. `at` is a value's path, and its name in the event files."""

    def __init__(self, logged: Mapping[str, Any]) -> None:
        self._logged = logged
        self._counter = itertools.count()

    def mapping(self, node: Any, at: tuple[str, ...]) -> dict[str, Any]:
        found = {}
        for key, item in _parts(node).items():
            try:
                found[key] = self._value(item, (*at, key))
            except _UnreadableError:
                text = self._logged.get("/".join([*at, key]))
                found[key] = without_address(text) if isinstance(text, str) else UNKNOWN
        return found

    def _items(self, node: Any, at: tuple[str, ...]) -> list[Any]:
        items = [self._value(item, (*at, str(n))) for n, item in enumerate(node.value)]
        if UNKNOWN in flatten(dict(enumerate(items))).values():
            raise _UnreadableError
        return items

    def _value(self, node: Any, at: tuple[str, ...]) -> Any:
        if len(at) > MAX_NESTING or next(self._counter) > _MOST_VALUES:  # aliases can multiply
            raise ValueError(f"it is over {MAX_NESTING} deep or has over {_MOST_VALUES:,} values")
        kind, _, name = node.tag.removeprefix(_PYTHON).partition(":")
        logged = self._logged.get("/".join(at))
        if kind in ("name", "module"):
            return name.rpartition(".")[2]
        if kind.startswith("object"):
            try:
                return self._object(node, name, at, logged)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise _UnreadableError from error
        if isinstance(node, yaml.SequenceNode):
            return self._items(node, at)
        if isinstance(node, yaml.MappingNode):
            is_set = node.tag.endswith(":set")
            return {_scalar(key) for key, _ in node.value} if is_set else self.mapping(node, at)
        value = _scalar(node)
        # Prefer the logged value. The file is written only once, and for a type that YAML cannot
        # hold it has only the type's name.
        if isinstance(value, str) and logged is not None and not str(logged).endswith(f".{value}"):
            return logged
        is_number = type(value) in (int, float) and type(logged) in (int, float)
        return logged if is_number and abs(value) < 2**53 and logged != value else value

    def _object(self, node: Any, name: str, at: tuple[str, ...], logged: Any) -> Any:
        package, kind = name.partition(".")[0], name.rpartition(".")[2]
        if node.tag.startswith(f"{_PYTHON}object:"):
            return self._instance(node, kind, at, logged)
        parts = {"args": node} if isinstance(node, yaml.SequenceNode) else _parts(node)
        if "dictitems" in parts:
            return self.mapping(parts["dictitems"], at)
        if package == "numpy" and kind == "scalar":
            return _array(*parts["args"].value).item()
        if package == "numpy" and kind == "_reconstruct":
            _, shape, dtype, is_by_column, data = parts["state"].value
            order = "F" if _scalar(is_by_column) else "C"
            return _array(dtype, data).reshape(self._items(shape, at), order=order).tolist()
        if kind == "_rebuild_tensor_v2":  # the events have a tensor's first number, and no more
            return np.reshape(float(logged), self._items(parts["args"].value[2], at)).tolist()
        given = self._items(parts["args"], at)
        if package == "pathlib":
            return str((PureWindowsPath if "Windows" in kind else PurePosixPath)(*given))
        if name == "builtins.range":
            return list(range(*given)[:LONGEST_VALUE])
        if name in ("collections.OrderedDict", "builtins.frozenset"):
            return dict(*given) if package == "collections" else set(*given)
        if name == "torch.Size":
            return given[0]
        if node.tag.startswith(f"{_PYTHON}object/new:") and len(parts) == 1:  # a named tuple
            return given
        if len(parts) == 1 and len(given) == 1 and package not in ("builtins", "datetime"):
            return given[0]  # an enum's value, or the text of a device or a decimal
        raise _UnreadableError

    def _instance(self, node: Any, kind: str, at: tuple[str, ...], logged: Any) -> Any:
        """The fields of a dataclass, namespace or pydantic model. Any other object raises."""
        fields = _parts(node)
        if "__dict__" in fields:
            return self.mapping(fields["__dict__"], at)
        if isinstance(logged, str):
            is_data = logged.startswith(f"{kind}(") and all(f"{f}=" in logged for f in fields)
        else:
            is_data = not any(field.startswith("_") for field in fields)
        if not (is_data or kind.endswith("Namespace")):
            raise _UnreadableError
        return self.mapping(node, at)


def _parts(node: Any) -> dict[str, Any]:
    if not isinstance(node, yaml.MappingNode):
        raise _UnreadableError
    return {str(_scalar(key)): item for key, item in node.value}


def _scalar(node: Any) -> Any:
    if not isinstance(node, yaml.ScalarNode):
        raise _UnreadableError
    try:
        return SafeConstructor().construct_object(node)
    except (yaml.YAMLError, LookupError, ValueError, AttributeError) as error:
        raise _UnreadableError from error


def _array(dtype: Any, data: Any) -> Any:
    parts = _parts(dtype)
    code, byte_order = _scalar(parts["args"].value[0]), _scalar(parts["state"].value[1])
    if not _NUMPY_TYPE.fullmatch(code):
        raise _UnreadableError
    return np.frombuffer(_scalar(data), np.dtype(code).newbyteorder(byte_order))


def without_address(value: Any) -> Any:
    return re.sub(r" at 0x\w+>", ">", value) if isinstance(value, str) else value
