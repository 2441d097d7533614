"""jsonargparse, which LightningCLI uses too. Requested values are added to its command line.

The options depend on the chosen config files and classes, so the command line is first parsed as a
trial. A flag's name is its shortest option, as in `model.lr`, with no subcommand or `init_args`.
"""

from __future__ import annotations

import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from enum import Enum
from itertools import accumulate
from typing import Any, NamedTuple, get_args

from tfruns_py.common import Untyped, flatten, plain, untaken
from tfruns_py.tracking.adapters.argparse import SUBCOMMANDS, with_subcommand
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.flags.conversion import Flag, Keys, as_choice, as_list, as_word, convert
from tfruns_py.tracking.flags.requested import refuse_the_rest, requested, take
from tfruns_py.tracking.flags.used import watch, watch_parameters
from tfruns_py.tracking.ownership import caller_is_own
from tfruns_py.tracking.recorder import Recorder

_CALLERS = ("jsonargparse._cli", "lightning.pytorch.cli", "pytorch_lightning.cli")
_PARSER = "jsonargparse:ArgumentParser"


class _Option(NamedTuple):
    #: The subcommands that lead to the option, its parser, and that parser's result.
    commands: list[str]
    parser: Any
    config: Any
    key: str
    value: Any


@hook("flags", f"{_PARSER}.parse_args")
def _from_command_line(run: Recorder, call: Arguments) -> Steps:
    parser, named = call["self"], {**call, **call["kwargs"]}
    skip = "_skip_check" if "_skip_check" in call else "_skip_validation"  # it differs by version
    if named.get(skip) or not caller_is_own(run, *_CALLERS):
        return
    if requested(run):
        is_packed = "namespace" not in call  # version 4 declares it as `(*args, **kwargs)`
        typed, *rest = (call["args"] if is_packed else [call["args"]]) or [None]
        typed = call["kwargs"].pop("args", typed)
        others = {n: named[n] for n in ("namespace", "env", "defaults") if n in named}

        def tried(words: list[str]) -> dict[str, _Option]:
            config = parser.parse_args(words, *rest, **others, **{skip: True})
            return _options(parser, config)

        words = _with_requests(run, parser, list(sys.argv[1:] if typed is None else typed), tried)
        call["args"] = (words, *rest) if is_packed else words
    _record(run, parser, (yield))


@hook("flags", f"{_PARSER}.parse_object", f"{_PARSER}.parse_path")
def _from_config(run: Recorder, call: Arguments) -> Steps:
    parser, latest = call["self"], run.memory.setdefault("jsonargparse", {})
    if not caller_is_own(run, *_CALLERS):
        return
    config = yield
    if parser in latest:
        pass  # such as the values of a checkpoint, which LightningCLI lays over the others
    elif requested(run):
        config.__dict__.update(vars(parser.parse_args([], config)))
    else:
        _record(run, parser, config)
    latest[parser] = config


def _record(run: Recorder, parser: Any, config: Any) -> None:
    options, asked = _options(parser, config), flatten(requested(run))
    single = {n: o.value for n, o in options.items() if isinstance(o.value, (int, float, str))}
    changes = {} if any(_reshapes(n, options, asked) for n in asked) else run.as_first_run(single)
    switches = [n for n, o in options.items() if getattr(_action(o.parser, n), "nargs", 1) == 0]
    for name, given in take(run, switches).items():
        changes[name] = convert(name, Flag(options[name].value), given)
    for name, value in changes.items():
        options[name].config[options[name].key] = value
    latest = run.memory.setdefault("jsonargparse", {})
    latest[parser] = config
    run.note_flags(flags := _flags(parser, config))
    watch(run, lambda: _flags(parser, latest[parser]), flags, config)
    logged = (name for name in flags if name.startswith(("model.", "data.")))
    run.memory["hyperparameters_as_flags"] = {n.partition(".")[2]: flags[n] for n in logged}


@hook("flags", "jsonargparse:_cli._run_component")
def _run(run: Recorder, call: Arguments) -> None:
    """Watch the parameters of the function that `auto_cli` calls. No public name exposes it."""
    function, values = call["component"], dict(vars(call["cfg"]))
    if inspect.isclass(function) and (method := values.get("subcommand")):
        function, values = getattr(function, method), vars(call["cfg"].get(method, call["cfg"]))
    if inspect.isroutine(function) and caller_is_own(run, *_CALLERS):
        parameters = inspect.signature(function).parameters
        watch_parameters(run, function, {n: v for n, v in values.items() if n in parameters})


def _options(parser: Any, config: Any, commands: tuple[str, ...] = ()) -> dict[str, _Option]:
    """Each option by its flag's name, except linked options, which cannot be set."""
    choice = next((a for a in parser._actions if a.nargs == SUBCOMMANDS), None)
    links = getattr(getattr(parser, "_links_group", None), "_group_actions", ())
    hidden = tuple(f"{n}." for n in (*(a.dest for a in links), *(choice.choices if choice else ())))
    options = {
        _short(key): _Option([*commands], parser, config, key, value)
        for key, value in flatten(config.as_dict()).items()
        if not f"{key}.".startswith(hidden) and ".__" not in f".{key}"
    }
    if choice and (chosen := config.get(choice.dest)) and chosen in config:
        inner = _options(choice.choices[chosen], config[chosen], (*commands, chosen))
        options |= {n: o for n, o in inner.items() if n not in options or options[n].value is None}
    return options


def _short(key: str) -> str:
    return key.replace(".init_args.", ".")


def _flags(parser: Any, config: Any) -> dict[str, Any]:
    return {name: _shown(name, option.value) for name, option in _options(parser, config).items()}


def _shown(name: str, value: Any) -> Any:
    """A value in a form that the parser accepts as input."""
    if isinstance(value, list):
        items = [_shown(name, item) for item in value]
        return items[0] if name == "config" and len(items) == 1 else items
    if inspect.isclass(value) or inspect.isfunction(value):
        return f"{value.__module__}.{value.__qualname__}"
    return str(value) if isinstance(value, os.PathLike) else plain(value)


def _with_requests(
    run: Recorder, parser: Any, words: list[str], tried: Callable[[list[str]], dict[str, _Option]]
) -> list[str]:
    for action in (a for a in parser._actions if a.nargs == SUBCOMMANDS):
        for chosen in take(run, [action.dest]).values():
            words = with_subcommand(action, words, as_word(chosen))
    asked, done, options = flatten(requested(run)), set[str](), tried(words)
    while first := [n for n in asked if n not in done and _reshapes(n, options, asked)]:
        name = min(first, key=lambda n: (n != "config", n.removesuffix(".class_path").count(".")))
        done.add(name)
        if _is_change(name, asked[name], options):
            words = _added(words, _nearest(name, options)[0], name, asked[name])
            options = tried(words)
    run.note_taken(done)
    names = {spelling: name for name, o in options.items() for spelling in (name, o.key)}
    for spelling, given in take(run, names, names.__getitem__).items():
        name = names[spelling]
        if spelling not in done and _is_change(name, given, options):
            words = _added(words, options[name], name, given)
    for name in untaken(requested(run), run.taken):  # a new key of an option that is a mapping
        if at := next((o for o in options.values() if _mapping_of(o, name)), None):
            words = _added(words, at, name, take(run, [name]).get(name))
    refuse_the_rest(run)
    return words


def _mapping_of(at: _Option, name: str) -> tuple[str, dict[str, Any]] | None:
    """The name and value of the dict option above `at` in which `name` would be a key."""
    for key in accumulate(at.key.split("."), "{}.{}".format):
        whole = _short(key)
        if isinstance(mapping := at.config.get(key), dict) and _short(name).startswith(f"{whole}."):
            return whole, mapping
    return None


def _is_change(name: str, given: Any, options: dict[str, _Option]) -> bool:
    """Whether `given` differs from the option's value. By `repr`, so that 1 is not True."""
    return name not in options or repr(plain(given)) != repr(_shown(name, options[name].value))


def _action(parser: Any, name: str) -> Any:
    return next((action for action in parser._actions if action.dest == name), None)


def _nearest(name: str, options: dict[str, _Option]) -> list[_Option]:
    """The option `name`, and the options below or above it in the dotted hierarchy."""
    name = f"{_short(name)}."
    return [o for n, o in options.items() if name.startswith(f"{n}.") or f"{n}.".startswith(name)]


def _reshapes(name: str, options: dict[str, _Option], asked: Any) -> bool:
    """Whether setting this option may change other options, as a config file or a class does."""
    is_whole = name == "config" or name.endswith(".class_path")
    is_whole = is_whole or any(other.startswith(f"{name}.") for other in asked)
    is_known = _short(name) in options
    return bool(_nearest(name, options)) and (is_whole or not is_known)


def _added(words: list[str], at: _Option, name: str, given: Any) -> list[str]:
    """`words` with the option added, after the last word that the option's parser reads."""
    start = 0
    for command in at.commands:
        words = words if command in words[start:] else [*words, command]  # set by a file
        start = words.index(command, start) + 1
    later = {c for a in at.parser._actions if a.nargs == SUBCOMMANDS for c in a.choices}
    end = next((i for i in range(start, len(words)) if words[i] in later), len(words))
    return [*words[:end], *_words(at, name, given), *words[end:]]


def _words(at: _Option, name: str, given: Any) -> Iterator[str]:
    hint = getattr(_action(at.parser, at.key), "_typehint", None)
    declared = str(hint).lower()
    may_be_single = declared.startswith("typing.union") or "|" in declared
    may_be_single = may_be_single and type(given) in get_args(hint)
    if at.value is None and name.startswith(f"{at.key}.") and re.search(r"\bdict\b", declared):
        at.config[at.key] = {}
    if found := _mapping_of(at, name):
        whole, mapping = found
        is_text = isinstance(at.value, str) and isinstance(given, Untyped)
        key, value = _short(name).removeprefix(f"{whole}."), given.text if is_text else given
        mapping.update(Keys({key: value}).set_in(mapping))
        name, given = whole, mapping  # the option for one key would make its value text
    needs_list = isinstance(at.value, (list, tuple)) and not may_be_single
    action = _action(at.parser, name)
    option = action.option_strings[0] if action and action.option_strings else f"--{name}"
    if action and not action.option_strings:  # a positional, which now has an option as well
        at.parser._option_string_actions.setdefault(option, action)
    if action and action.nargs == 0:
        return  # a switch may have no option that turns it off, so `_record` sets it
    if action and action.nargs not in (None, "?"):
        yield from (option, *map(as_word, as_list(name, given)))
    elif name == "config":
        yield from (f"{option}={as_word(file)}" for file in as_list(name, given))
    elif given is None or isinstance(given, list) or needs_list:
        yield f"{option}={json.dumps(plain(given if given is None else as_list(name, given)))}"
    else:
        choices = re.findall(r"\w+", "".join(re.findall(r"{.*}", str(action and action.metavar))))
        names = type(at.value).__members__ if isinstance(at.value, Enum) else choices
        word = as_choice(given, names)
        is_infinite = isinstance(plain(given), float) and word in ("inf", "-inf", "nan")
        yield f"{option}={re.sub('(?=inf|nan)', '.', word) if is_infinite else word}"  # as in YAML
