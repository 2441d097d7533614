"""argparse. Requested values are set after the command line is parsed, so they override it."""

from __future__ import annotations

import sys
import weakref
from enum import Enum
from functools import cache
from itertools import islice
from typing import Any

from tfruns_py.common import Untyped, plain
from tfruns_py.errors import FlagError
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.flags.conversion import (
    Flag,
    Keys,
    apply_converter,
    as_bool,
    as_list,
    as_word,
    convert,
    is_none,
    is_recorded_as,
    without_dashes,
)
from tfruns_py.tracking.flags.requested import refuse_the_rest, take, take_unchanged
from tfruns_py.tracking.flags.used import watch_attributes
from tfruns_py.tracking.ownership import caller_is_own, is_launching
from tfruns_py.tracking.recorder import Recorder

_SUPPRESS, SUBCOMMANDS = "==SUPPRESS==", "A..."
_PLAIN_TYPES = (bool, int, float, str)
_made_by_the_script: weakref.WeakSet[Any] = weakref.WeakSet()


@hook("flags", "argparse:ArgumentParser.__init__")
def _made(run: Recorder, call: Arguments) -> None:
    if caller_is_own(run, "argparse", making=call["self"]):
        _made_by_the_script.add(call["self"])


@hook(
    "flags",
    "argparse:ArgumentParser.parse_args",
    "argparse:ArgumentParser.parse_intermixed_args",
)
def _parse_all(run: Recorder, call: Arguments) -> Steps:
    yield
    if is_the_scripts(run, call["self"]):
        refuse_the_rest(run)


@hook(
    "flags",
    "argparse:ArgumentParser.parse_known_args",
    "argparse:ArgumentParser.parse_known_intermixed_args",
)
def _parse(run: Recorder, call: Arguments) -> Steps:
    """Set the requested flags and record them all. It is called again for each subcommand."""
    parser = call["self"]
    if not is_the_scripts(run, parser):
        return
    if parser not in _made_by_the_script and is_launching(list(call["args"] or ())):
        return  # it is a launcher's parser, which the script uses to start another script
    actions = _actions(parser)
    parsed = run.memory.setdefault("parsed", set())
    if call["args"] != []:
        parsed.update(action.dest for action in actions)
    elif all(action.dest in parsed for action in actions):
        return  # the script has its values, and now asks what the defaults were
    spellings, given = _spellings(parser), take_options(run, parser)
    names = {spellings[spelling].dest for spelling in given}
    for name in [name for name in given if spellings[name].nargs == SUBCOMMANDS]:
        call["args"] = with_subcommand(spellings[name], call["args"], as_word(given.pop(name)))

    groups = parser._mutually_exclusive_groups
    needed = [action for action in actions if action.required and action.dest in names]
    needed += [g for g in groups if g.required and names & {a.dest for a in g._group_actions}]
    for part in needed:
        part.required = False
    try:
        namespace, _ = yield
    finally:
        for part in needed:
            part.required = True
    set_options(run, parser, namespace, given)
    flags = {n: v for n, v in vars(namespace).items() if not n.startswith("_")}
    run.note_flags(flags)
    run.memory["argparse"] = plain(flags)
    take_unchanged(run, flags)  # such as the function that `set_defaults` gives a subcommand
    watch_attributes(run, namespace, flags)


def is_the_scripts(run: Recorder, parser: Any) -> bool:
    return parser in _made_by_the_script or caller_is_own(run, "argparse")


def take_options(run: Recorder, parser: Any) -> dict[str, Any]:
    spellings = _spellings(parser)
    mappings = [s for s, action in spellings.items() if _may_be_a_mapping(action)]
    return take(run, spellings, lambda spelling: spellings[spelling].dest, mappings)


def _may_be_a_mapping(action: Any) -> bool:
    is_plain = action.type in (None, *_PLAIN_TYPES) and not _is_custom(action)
    return isinstance(action.default, dict) or not is_plain


def _is_custom(action: Any) -> bool:
    return type(action).__module__ != "argparse"


def set_options(run: Recorder, parser: Any, namespace: Any, given: dict[str, Any]) -> None:
    spellings = _spellings(parser)
    for spelling, value in given.items():
        _set(parser, namespace, spellings[spelling], spelling, value)
    vars(namespace).update(run.as_first_run(vars(namespace)))  # such as a rerun's random seed


def _actions(parser: Any) -> list[Any]:
    return [action for action in parser._actions if action.dest not in (_SUPPRESS, "help")]


def _spellings(parser: Any) -> dict[str, Any]:
    """Each argparse action, by its `dest` and by each of its option names."""
    actions = _actions(parser)
    by_option = {o: action for action in actions for o in without_dashes(action.option_strings)}
    by_name = {action.dest: action for action in reversed(actions)}
    return {o: a for o, a in by_option.items() if o.replace("-", "_") not in by_name} | by_name


def with_subcommand(action: Any, args: Any, name: str) -> list[str]:
    words = list(sys.argv[1:] if args is None else args)
    typed = next((i for i, word in enumerate(words) if word in action.choices), len(words))
    return [*words[:typed], name, *words[typed + 1 :]]


def _set(parser: Any, namespace: Any, action: Any, spelling: str, given: Any) -> None:
    name, kind = action.dest, _kinds().get(type(action))
    # argparse stores these without applying the option's type. It converts only text.
    ready = [o for o in (action.default, action.const) if not isinstance(o, (str, type(None)))]
    ready = [getattr(namespace, name, _SUPPRESS), *(ready[:1] if kind else ready)]
    if action.nargs not in (None, "?", 0) and isinstance(action.default, str) and not action.type:
        ready.append(action.default)
    fits = [value for value in ready if is_recorded_as(value, given)]
    if fits and (spelling == name or action.nargs != 0):
        setattr(namespace, name, fits[0])
    elif isinstance(given, Keys):
        if not isinstance(now := getattr(namespace, name, None), (dict, type(None))):
            raise FlagError(f"Flag {name!r} is {now!r}, which has no key {next(iter(given))!r}.")
        setattr(namespace, name, given.set_in(now))
    elif is_none(given, action.default):
        setattr(namespace, name, None)
    elif action.nargs == 0 and spelling != name:
        _switch(parser, namespace, action, spelling, as_bool(spelling, given))
    elif action.nargs == 0:
        setattr(namespace, name, _constant(parser, action, given))
    elif kind in ("append", "extend"):
        item = _value if kind == "append" else _item
        setattr(namespace, name, [item(action, each) for each in as_list(name, given)])
    elif _is_custom(action) and isinstance(given, list) and action.nargs in (None, "?"):
        setattr(namespace, name, plain(given))  # a list must be the custom action's own result
    else:
        action(parser, namespace, _value(action, given), *action.option_strings[:1])


def _switch(parser: Any, namespace: Any, action: Any, spelling: str, is_on: bool) -> None:
    """Set a flag that was requested by its option, such as `no_cuda`, and not by its `dest`."""
    option = action.option_strings[without_dashes(action.option_strings).index(spelling)]
    action(parser, namespace, [], option)
    if not is_on:
        value = getattr(namespace, action.dest)
        setattr(namespace, action.dest, not value if isinstance(value, bool) else action.default)


def _constant(parser: Any, action: Any, given: Any) -> Any:
    """The value to store for an option that takes none on the command line."""
    name, kind = action.dest, _kinds().get(type(action))
    choices = [action.default, *(other.const for other in parser._actions if other.dest == name)]

    def chosen(value: Any) -> Any:
        for choice in choices:
            if is_recorded_as(choice, value) or plain(choice) == as_word(value):
                return choice
        if action.const is None or isinstance(action.const, bool):
            return as_bool(name, value)
        raise FlagError(f"Flag {name!r} cannot be {value!r}. It is one of {plain(choices)}.")

    if kind == "count":
        return convert(name, Flag(0), given)
    if kind == "append_const":
        choices += action.default or ()
        return [chosen(each) for each in as_list(name, given)]
    return chosen(given)


def _value(action: Any, given: Any) -> Any:
    if action.nargs in (None, "?"):
        return _item(action, given)
    items = as_list(action.dest, given)
    is_miscounted = isinstance(action.nargs, int) and action.nargs != len(items)
    if is_miscounted or (action.nargs == "+" and not items):
        count = "one or more" if action.nargs == "+" else action.nargs
        raise FlagError(f"Flag {action.dest!r} takes {count} values, but got {given!r}.")
    return [_item(action, item) for item in items]


def _item(action: Any, given: Any) -> Any:
    """Convert one value. Unlike on a command line, `type=bool` gives False for False."""
    name, default = action.dest, action.default
    is_typed_like_default = type(default) in _PLAIN_TYPES and not isinstance(given, str)
    kind = action.type or (type(default) if is_typed_like_default else None)
    objects = [o for o in islice(action.choices or (), 1000) if type(o) not in _PLAIN_TYPES]
    objects += type(default) if isinstance(default, Enum) else ()
    objects += [] if isinstance(given, Untyped) or isinstance(action.const, str) else [action.const]
    if fits := [o for o in objects if o is not None and is_recorded_as(o, given)]:
        return fits[0]  # a recorded value, which the converter may not accept
    if kind is str and isinstance(given, list):
        value: Any = as_word(given)  # the script splits it itself, as with `--gpus 0,1`
    elif kind in _PLAIN_TYPES:
        value = convert(name, Flag(default, type=kind), given)
    elif kind is None:
        value = given if isinstance(given, (int, float)) else as_word(given)
        value = plain(given) if isinstance(given, (list, dict)) else value
    else:
        try:
            value = apply_converter(kind, given, default)
        except Exception as error:  # noqa: BLE001 - the script's own converter, which may raise anything
            raise FlagError(f"Flag {name!r} cannot be {given!r}: {error}") from None
    if action.choices is not None and value not in action.choices:
        raise FlagError(f"Flag {name!r} cannot be {given!r}. It is one of {list(action.choices)}.")
    return value


@cache
def _kinds() -> dict[type, str]:
    """The public name of each action whose class is private."""
    probe = sys.modules["argparse"].ArgumentParser()
    actions = {n: probe.add_argument(f"--{n}", action=n) for n in ("append", "count", "extend")}
    actions["append_const"] = probe.add_argument("-c", action="append_const", const=0)
    return {type(action): name for name, action in actions.items()}
