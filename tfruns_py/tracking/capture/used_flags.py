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

from tfruns_py.common import Untyped, find_name, flatten, mask, mask_message, plain
from tfruns_py.display import notice
from tfruns_py.tracking.capture.frames import on_entry, values_in_sight, variables_of
from tfruns_py.tracking.capture.overwriting import Cause, Sources
from tfruns_py.tracking.flags import was_requested
from tfruns_py.tracking.ranks import rank
from tfruns_py.tracking.recorder import Recorder

_DATA = (bool, int, float, str, os.PathLike, Enum, type(None))
_LONGEST = 1000


class _Watched(NamedTuple):
    read: Callable[[], Mapping[str, Any]]
    #: The values as they were parsed, by dotted name.
    parsed: dict[str, Any]
    #: The object that the script has them in. None if they are variables.
    holder: object
    #: Whether it is a config file, which gives way to a parser's flag of the same name.
    is_config: bool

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
    is_config: bool = False,
) -> None:
    """`read` gives the values that flags have by now, and `parsed` those that they began with."""
    watched = run.memory.setdefault("watched", [])
    if not watched:
        run.at_first_point(_settle)
    watched.append(_Watched(read, flatten(plain(parsed)), holder, is_config))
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


def watch_call(run: Recorder, function: Any) -> None:
    """Record and watch the parameters of `function`, whatever it is next called with."""
    import inspect

    def begin(frame: FrameType) -> None:
        parsed = {name: frame.f_locals[name] for name in inspect.signature(function).parameters}
        run.note_flags(parsed)
        frames = [frame]  # let go of once it is read, since it keeps its variables alive
        watch(run, lambda: variables_of(frames.pop()) if frames else {}, parsed)

    on_entry(inspect.unwrap(function).__code__, run.guard("the flags")(begin))


def watch_again(part: Recorder) -> None:
    """Watch the script's flags in one of its parts, which may give them values of its own."""
    part.whole.first_point()
    for each in part.whole.memory.get("settled", ()):
        watch(part, each.read, each.parsed, each.holder, each.is_config)


def _settle(run: Recorder) -> None:
    """Record the flags that have changed, and say so of those that were asked for."""
    watched: list[_Watched] = sorted(run.memory.pop("watched"), key=lambda w: not w.is_config)
    parsed = {name: value for each in watched for name, value in each.parsed.items()}
    own = {n: v for each in watched for n, v in _differences(each.read(), each.parsed).items()}
    copied, abandoned = _in_copies(run, watched, parsed)
    standing, used, overwritten = dict.fromkeys(parsed, "settled"), {}, {}
    for name, value in _disputed(watched, parsed, {*own, *copied}).items():
        if parsed[name] is None or _sources(run).prefers_config(name):
            own[name] = value
        elif not (was_requested(run, name) or _was_typed(name, parsed[name])):
            standing[name] = "unknown"
    changed = {n: v for n, v in {**copied, **own}.items() if not _is_same(v, parsed[n])}
    for name, cause in _causes(run, watched, changed):
        value = changed[name]
        if not (name in own or name in abandoned or cause.is_config):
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
        sources = _sources(run)
        held_as = {name: each.held_as for each in watched for name in each.parsed}
        yield from ((n, sources.cause(n, held_as[n], value)) for n, value in changed.items())


def _sources(run: Recorder) -> Sources:
    return Sources(dict(run.whole.memory.get("loaded", {})))


def _disputed(
    watched: list[_Watched], parsed: Mapping[str, Any], changed: set[str]
) -> dict[str, Any]:
    """A config's value for each flag to which a parser gave another, where both still stand."""
    options = {name for each in watched if not each.is_config for name in each.parsed} - changed
    configs = {n: v for each in watched if each.is_config for n, v in each.parsed.items()}
    return {n: v for n, v in configs.items() if n in options and not _is_same(v, parsed[n])}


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
) -> tuple[dict[str, Any], set[str]]:
    """The changes in a copy that has all the flags, as after `{**vars(args), **config}`.

    Also the names of the flags whose original the script has let go of.
    """
    held = [each for each in watched if each.holder is not None]
    in_sight = {id(value): value for value in values_in_sight(run)} if held else {}
    originals = [{id(each.holder), id(getattr(each.holder, "__dict__", each))} for each in held]
    others = [_fields(v) for key, v in in_sight.items() if not any(key in o for o in originals)]
    changes, abandoned = {}, set[str]()
    for each, original in zip(held, originals):
        keys = {name.partition(".")[0] for name in each.parsed}
        copies = [fields for fields in others if len(keys) > 1 and all(k in fields for k in keys)]
        baseline = {name: parsed[name] for name in each.parsed}
        changes.update({n: v for copy in copies for n, v in _differences(copy, baseline).items()})
        is_abandoned = original.isdisjoint(in_sight) and len(copies) == 1
        abandoned = abandoned | {*baseline} if is_abandoned else abandoned - {*baseline}
    return changes, abandoned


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
    if isinstance(now, str) and isinstance(parsed, float):  # YAML's `1e-3`
        return bool(Untyped(now).guess() == parsed)
    return bool(now == parsed or repr(now) == repr(parsed))  # which holds for NaN too


def _was_typed(name: str, value: Any) -> bool:
    """Whether the command line has this option, with this value."""
    words = [part for word in sys.argv[1:] for part in word.split("=", 1)]

    def fits(text: str) -> bool:
        if isinstance(value, bool):
            return text.lower() != str(not value).lower()
        return isinstance(value, list) or value in (text, Untyped(text).guess())

    return any(
        find_name(option.lstrip("-"), [name]) and fits(text)
        for option, text in zip(words, [*words[1:], ""])
    )


def _contrast(name: str, asked: Any, used: Any) -> str:
    is_opaque = isinstance(used, _Opaque)
    now = f"a {type(used.value).__name__}" if is_opaque else repr(mask(used, at=name))
    return f"Flag {name!r} was set to {mask(asked, at=name)!r}, but training uses {now}."
