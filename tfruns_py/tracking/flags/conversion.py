"""A flag's declaration, and the conversion of a given value to the type that the script expects."""

from __future__ import annotations

import ast
import contextlib
import functools
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum, EnumMeta
from typing import Any, NamedTuple

from tfruns_py.common import Untyped, plain
from tfruns_py.errors import FlagError

_TRUE = ("true", "t", "yes", "y", "on", "1")
_FALSE = ("false", "f", "no", "n", "off", "0")


class Flag(NamedTuple):
    default: Any
    help: str | None = None
    type: Callable[[Any], Any] | None = None
    choices: tuple[Any, ...] | None = None

    @property
    def kind(self) -> Callable[[Any], Any] | None:
        """The declared type, or else the default's. None takes any value."""
        if self.type or self.default is None:
            return self.type
        is_array = hasattr(self.default, "tolist")
        return type(plain(self.default) if is_array else self.default)

    @property
    def kind_name(self) -> str:
        return getattr(self.kind, "__name__", "value")


def convert(name: str, flag: Flag, given: Any) -> Any:
    """`given` as the flag's type. Nothing is rounded or cut to make it fit."""
    for choice in flag.choices or ():
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            if _as_type(Flag(choice, type=flag.type), given) == choice:
                return choice
    if flag.choices is not None:
        raise FlagError(f"Flag {name!r} cannot be {given!r}. It is one of {list(flag.choices)}.")
    try:
        return _as_type(flag, given)
    except (ValueError, TypeError, OverflowError):
        raise FlagError(
            f"Flag {name!r} needs a value of type {flag.kind_name}, such as its default"
            f" {flag.default!r}, but got {given!r}."
        ) from None


def convert_like(name: str, example: Any, given: Any) -> Any:
    """Convert `given` to the type of `example`, for a config value that declares no type.

    The type may change if it must: `dropout: 0` can become 0.5, and `batch: auto` a number.
    """
    value = from_text(given.text) if isinstance(given, Untyped) else plain(given)
    flag = Flag(example if isinstance(example, tuple) else plain(example))
    if not isinstance(given, Untyped):  # keep its own type, unless converting it loses nothing
        with contextlib.suppress(FlagError):
            alike = convert(name, flag, given)
            is_same = plain(alike) == value and isinstance(alike, bool) == isinstance(value, bool)
            if is_same or isinstance(given, str):
                return alike
        return value
    is_widened = type(example) is int and type(value) is float and not value.is_integer()
    # Text that is quoted to keep it from being a number, as `"007"` is, stays text.
    is_open = isinstance(example, str) and not re.fullmatch(r"[\d., ]+", example)
    is_open = is_open and not isinstance(value, (str, type(None)))
    return value if is_widened or is_open or example == "???" else convert(name, flag, given)


def from_text(text: str) -> Any:
    """Parse `text` as a JSON or Python list or mapping, or else guess its single value."""
    if text.startswith(("[", "(", "{")):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, RecursionError, MemoryError):
                return plain(parse(text))
    return Untyped(text).guess()


def _as_type(flag: Flag, given: Any) -> Any:
    kind = flag.kind
    guessed = from_text(given.text) if isinstance(given, Untyped) else plain(given)
    if kind is None or (guessed is None and flag.default is None):
        return guessed
    if isinstance(given, Untyped):
        given = given.text
    if kind in (list, tuple):
        return kind(_items(flag.default, given))
    if kind is dict:
        given = from_text(given) if isinstance(given, str) else plain(given)
    if given is None or isinstance(given, list) or isinstance(given, Mapping) != (kind is dict):
        raise TypeError
    if kind is bool:
        return (*_TRUE, *_FALSE).index(str(given).strip().lower()) < len(_TRUE)
    if kind in (int, float) and isinstance(given, bool):
        raise TypeError
    if kind is int:
        return _integer(given)
    if kind is float and isinstance(guessed, float):
        return guessed
    return kind(given)


def _integer(given: Any) -> int:
    """Convert to an integer, which takes 3.0 and 1e6 but not 2.5."""
    if isinstance(given, int) or (isinstance(given, str) and given.lstrip("+-").isdecimal()):
        return int(given)
    if not float(given).is_integer():
        raise ValueError
    return int(float(given))


def _items(default: Any, given: Any) -> list[Any]:
    """Convert a list's items to the type of the default's items, if those all have one type."""
    if isinstance(given, str):
        parsed = from_text(given)
        words = (word.strip() for word in given.strip("[]()").split(","))
        given = parsed if isinstance(parsed, list) else [Untyped(word) for word in words if word]
    elif given is None or isinstance(given, Mapping):
        raise TypeError
    elif not isinstance(given, list):
        given = [given]
    examples = plain(default) or []
    is_uniform = len({type(example) for example in examples}) == 1
    return [_as_type(Flag(examples[0] if is_uniform else None), item) for item in given]


# For the parsers of other libraries


class Keys(dict[str, Any]):
    """Requested values for single keys of a flag that is a mapping, as in `extra.a=1`."""

    def set_in(self, mapping: Any) -> dict[str, Any]:
        merged = plain(mapping) if isinstance(mapping, Mapping) else {}
        for name, value in self.items():
            *parents, key = name.split(".")
            holder = functools.reduce(lambda at, parent: at.setdefault(parent, {}), parents, merged)
            holder[key] = plain(value)
        return dict(merged)


def as_choice(value: Any, names: Collection[str]) -> str:
    """A value as a command-line word. An enum's value becomes its name, if `names` has that."""
    word, kinds = as_word(value), [Enum] if names else []
    for kind in kinds if word not in names else ():
        kinds += type.__subclasses__(kind)
        members = kind.__members__
        for name in members if {*map(str.lower, members)} <= {*map(str.lower, names)} else ():
            if as_word(plain(members[name])) == word:
                return name
    return word


def is_recorded_as(value: Any, given: Any) -> bool:
    """Whether `value` would be recorded as `given`. 1 differs from 1.0 and from True."""
    return repr(plain(value)) == repr(plain(given))


def apply_converter(converter: Callable[[str], Any], given: Any, default: Any) -> Any:
    """Apply the script's converter, such as argparse's `type=`, unless `given` is converted.

    A run's recorded flags are converted already. When they are passed to a new run, they must not
    be converted twice, and the converter may not even accept them.
    """
    if isinstance(given, Untyped):
        return converter(given.text)
    as_it_is = tuple(given) if (type(default), type(given)) == (tuple, list) else plain(given)
    try:
        value = converter(as_word(given))
    except Exception as error:
        for kind in list(getattr(converter, "__globals__", {}).values()):
            members: Mapping[str, Any] = kind.__members__ if isinstance(kind, EnumMeta) else {}
            for name in (name for name in members if is_recorded_as(members[name], given)):
                with contextlib.suppress(Exception):
                    return converter(name)
        is_refusal = type(error).__name__ in ("ArgumentTypeError", "BadParameter")
        if isinstance(given, str) or (is_refusal and type(given) in (int, float)):
            raise
        return as_it_is
    made = plain(value)
    if isinstance(given, list):
        is_alike = isinstance(made, list) and [*map(as_word, made)] == [*map(as_word, given)]
        return value if is_alike and (type(value), type(default)) != (tuple, list) else as_it_is
    if isinstance(given, (bool, dict)):
        return value if is_recorded_as(value, given) else as_it_is
    if type(made) is not type(given) or is_recorded_as(value, given):
        return value
    with contextlib.suppress(Exception):
        if plain(converter(as_word(made))) == made:  # it only tidies, as `str.lower` does
            return value
    return as_it_is


def as_word(value: Any) -> str:
    """A value as it would be typed on a command line."""
    if isinstance(value, Untyped):
        return value.text
    if isinstance(value, list):
        return ",".join(map(as_word, value))
    return json.dumps(plain(value)) if isinstance(value, Mapping) else str(value)


def as_list(name: str, value: Any) -> list[Any]:
    """A value as a list, whether it is `[1, 2]`, `1,2` or a lone item."""
    return value if isinstance(value, list) else list(convert(name, Flag([]), value))


def as_bool(name: str, value: Any) -> bool:
    return bool(convert(name, Flag(False), value))


def is_none(value: Any, default: Any) -> bool:
    """Whether a value means None. The word `none` counts only if the default is None."""
    return value is None or (default is None and plain(value) is None)


def without_dashes(options: Iterable[str]) -> list[str]:
    return [option.lstrip("-") for option in options]


def set_dotted(tree: Any, name: str, value: Any) -> None:
    """Set a value in nested dicts, by its dotted name."""
    for key in tree:
        if name.startswith(f"{key}.") and isinstance(tree[key], dict):
            return set_dotted(tree[key], name[len(f"{key}.") :], value)
    tree[next((key for key in tree if str(key) == name), name)] = value
    return None
