"""A flag is the value that training used, and scripts change their flags after parsing them.

So we keep hold of what was parsed, and read it again when the first point is logged, or at exit.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from types import FrameType
from typing import Any, NamedTuple

from tfruns_py.display import notice
from tfruns_py.layout import Untyped, find_name, flatten, mask, mask_message, plain
from tfruns_py.record.capture.frames import on_entry, values_in_sight, variables_of
from tfruns_py.record.capture.overwriting import Cause, Sources
from tfruns_py.record.flags import was_requested
from tfruns_py.record.recorder import Recorder, rank

_DATA = (bool, int, float, str, os.PathLike, Enum, type(None))
_LONGEST = 1000


class _Watched(NamedTuple):
    read: Callable[[], Mapping[str, Any]]
    #: The values as they were parsed, by dotted name.
    parsed: dict[str, Any]
    #: The object that the script has them in. None if they are variables.
    holder: object

    @property
    def held_as(self) -> str:
        return "variable" if self.holder is None else "attribute"


class _Opaque(NamedTuple):
    """An object that has taken a flag's place, as in `args.device = torch.device(...)`."""

    value: Any


def watch(
    run: Recorder,
    read: Callable[[], Mapping[str, Any]],
    parsed: Mapping[str, Any],
    holder: object = None,
) -> None:
    """`read` gives the values that flags have by now, and `parsed` those that they began with."""
    watched = run.memory.setdefault("watched", [])
    if not watched:
        run.at_first_point(_settle)
    watched.append(_Watched(read, flatten(plain(parsed)), holder))
    run.note("standing", dict.fromkeys(watched[-1].parsed, watched[-1].held_as))


def watch_attributes(run: Recorder, settings: Any, parsed: Mapping[str, Any]) -> None:
    """Watch the flags in a namespace or a dataclass."""
    names = list(parsed)
    watch(
        run,
        lambda: {n: getattr(settings, n) for n in names if hasattr(settings, n)},
        parsed,
        settings,
    )


def watch_parameters(run: Recorder, function: Any, parsed: Mapping[str, Any]) -> None:
    """Watch the flags that `function` is about to be called with."""
    import dis
    import inspect

    code, given = inspect.unwrap(function).__code__, dict(parsed)
    frames: list[FrameType] = []
    stores = (i.argval for i in dis.get_instructions(code) if i.opname.startswith("STORE_"))
    rebound = given.keys() & {n for s in stores for n in (s if isinstance(s, tuple) else [s])}
    if rebound:  # only then, since holding the frame keeps its variables alive
        on_entry(code, frames.append)

    def read() -> dict[str, Any]:
        now = variables_of(frames.pop()) if frames else {}
        given.update({name: now[name] for name in rebound if name in now})
        return given

    watch(run, read, parsed)


def watch_again(part: Recorder) -> None:
    """Watch the script's flags in one of its parts, which may give them values of its own."""
    part.whole.first_point()
    for each in part.whole.memory.get("settled", ()):
        watch(part, each.read, each.parsed, each.holder)


def _settle(run: Recorder) -> None:
    """Record the flags that have changed, and say so of those that were asked for."""
    watched: list[_Watched] = run.memory.pop("watched")
    parsed = {name: value for each in watched for name, value in each.parsed.items()}
    own = {n: v for each in watched for n, v in _differences(each.read(), each.parsed).items()}
    copied, is_abandoned = _in_copies(run, watched, parsed)
    changed = {n: v for n, v in {**copied, **own}.items() if not _is_same(v, parsed[n])}
    standing, used, overwritten = dict.fromkeys(parsed, "settled"), {}, {}
    for name, cause in _causes(run, watched, changed):
        value = changed[name]
        if not (name in own or is_abandoned or cause.is_config):
            continue  # a copy for some other purpose, such as a second model
        if isinstance(value, _Opaque) and cause.is_derived:
            continue  # `args.model = build(args.model)`
        if isinstance(value, (_Opaque, dict)):  # a mapping's keys take its place
            standing[name] = "unknown"
        if not isinstance(value, _Opaque):
            used[name] = value
        message = mask_message(f"{_contrast(name, parsed[name], value)} {cause.sentence}")
        is_requested = was_requested(run, name)
        if is_requested and not cause.is_derived:
            overwritten[name] = message
        if not rank() and (is_requested or _was_typed(name, parsed[name])):
            notice(message)
    if changed:
        run.note("used", used)
        run.note("overwritten", overwritten)
    run.note("standing", standing)
    run.memory.setdefault("settled", []).extend(
        each._replace(parsed={n: used.get(n, v) for n, v in each.parsed.items()})
        for each in watched
    )


def _causes(
    run: Recorder, watched: list[_Watched], changed: Mapping[str, Any]
) -> Iterator[tuple[str, Cause]]:
    if changed:
        sources = Sources(dict(run.whole.memory.get("loaded", {})))
        held_as = {name: each.held_as for each in watched for name in each.parsed}
        yield from ((n, sources.cause(n, held_as[n], value)) for n, value in changed.items())


def _differences(now: Mapping[str, Any], parsed: Mapping[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in _leaves(now, parsed) if not _is_same(v, parsed[name])}


def _leaves(now: Any, names: Mapping[str, Any], at: str = "") -> Iterator[tuple[str, Any]]:
    """The value that each of the dotted `names` has now."""
    for key, value in list(_fields(now).items()):
        name = f"{at}{key}"
        if name in names:
            yield name, plain(value) if _is_data(value) else _Opaque(value)
        elif any(other.startswith(f"{name}.") for other in names):
            yield from _leaves(value, names, f"{name}.")


def _in_copies(
    run: Recorder, watched: list[_Watched], parsed: Mapping[str, Any]
) -> tuple[dict[str, Any], bool]:
    """The changes in a copy that has all the flags, as after `{**vars(args), **config}`.

    Also whether the script has let go of the original.
    """
    holders = [each.holder for each in watched if each.holder is not None]
    originals = {id(part) for h in holders for part in (h, getattr(h, "__dict__", h))}
    keys = {name.partition(".")[0] for name in watched[-1].parsed}
    in_sight = {id(value): value for value in values_in_sight(run)} if holders and keys else {}
    others = (_fields(value) for key, value in in_sight.items() if key not in originals)
    copies = [fields for fields in others if all(key in fields for key in keys)]
    changes = {name: v for copy in copies for name, v in _differences(copy, parsed).items()}
    return changes, originals.isdisjoint(in_sight) and len(copies) == 1


def _fields(value: Any) -> Mapping[Any, Any]:
    """What a dict, a namespace or a dataclass holds. It runs none of the object's own code."""
    kind = type(value)
    if issubclass(kind, dict):
        return value if kind is dict else dict(dict.items(value))
    is_settings = hasattr(kind, "__dataclass_fields__") or kind.__name__.endswith("Namespace")
    return getattr(value, "__dict__", {}) if is_settings else {}


def _is_data(value: Any) -> bool:
    if isinstance(value, (list, tuple, set, dict)):
        items = value.values() if isinstance(value, dict) else value
        return len(value) <= _LONGEST and all(map(_is_data, items))
    return isinstance(value, _DATA) or getattr(value, "shape", None) == ()


def _is_same(now: Any, parsed: Any) -> bool:
    if isinstance(now, _Opaque):
        is_loaded_data = hasattr(now.value, "shape") and not isinstance(parsed, list)
        return not is_loaded_data and _is_same(plain(now.value), parsed)
    return bool(now == parsed or repr(now) == repr(parsed))  # which holds for NaN too


def _was_typed(name: str, value: Any) -> bool:
    """Whether the command line has this option, with this value."""
    words = [part for word in sys.argv[1:] for part in word.split("=", 1)]
    return any(
        find_name(option.lstrip("-"), [name])
        and (isinstance(value, (bool, list)) or value in (text, Untyped(text).guess()))
        for option, text in zip(words, [*words[1:], ""])
    )


def _contrast(name: str, asked: Any, used: Any) -> str:
    is_opaque = isinstance(used, _Opaque)
    now = f"a {type(used.value).__name__}" if is_opaque else repr(mask(used, at=name))
    return f"Flag {name!r} was set to {mask(asked, at=name)!r}, but training uses {now}."
