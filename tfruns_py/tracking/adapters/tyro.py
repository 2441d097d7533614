"""tyro. Requested values are added to its command line, after what was typed."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import warnings
from typing import Any

from tfruns_py.common import find_name, plain
from tfruns_py.tracking.adapters.argparse import SUBCOMMANDS
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.flags.conversion import as_bool, as_choice, as_list, without_dashes
from tfruns_py.tracking.flags.requested import refuse_the_rest, requested, take
from tfruns_py.tracking.flags.used import watch_attributes, watch_call, watch_parameters
from tfruns_py.tracking.ownership import caller_is_own
from tfruns_py.tracking.recorder import Recorder


@hook("flags", "tyro:cli")
def _cli(run: Recorder, call: Arguments) -> Steps:
    if not caller_is_own(run, "tyro"):
        return
    if requested(run):
        _add_requests(run, call)
    result = yield
    settings = result[0] if call["return_unknown_args"] else result
    if parsed := run.memory.pop("tyro", None):
        watch_attributes(run, settings, parsed)


def _add_requests(run: Recorder, call: Arguments) -> None:
    options = {name: call[name] for name in ("default", "config", "registry") if name in call}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # deprecated, but the only public list of the options
        parser = sys.modules["tyro"].extras.get_parser(call["f"], **options)
    typed = sys.argv[1:] if call["args"] is None else call["args"]
    call["args"] = _with_requests(run, parser, list(typed))
    if not call["return_unknown_args"]:
        refuse_the_rest(run)


@hook("flags", "tyro:_calling.callable_with_args|call_from_args")
def _values(run: Recorder, call: Arguments) -> Steps:
    """Record the arguments that tyro will pass to the script. No public name exposes them."""
    if not caller_is_own(run, "tyro"):
        return
    if hasattr(sys.modules["tyro._calling"], "call_from_args"):
        yield from _values_as_called(run, call)
        return
    ready, _ = yield
    if isinstance(ready, functools.partial):
        names = inspect.signature(ready.func).parameters if ready.args else ()
        values = {**dict(zip(names, ready.args)), **ready.keywords}
        flags = {name: v for name, v in values.items() if not name.startswith("__tyro")}
        run.note_flags(flags)
        if inspect.isfunction(ready.func):
            watch_parameters(run, ready.func, flags)
        run.memory["tyro"] = None if inspect.isfunction(ready.func) else plain(flags)


def _values_as_called(run: Recorder, call: Arguments) -> Steps:
    """For an older tyro, which makes the call itself: read the arguments, or else the result."""
    if call["field_name_prefix"]:
        return  # a group of settings, which is seen with the rest
    if inspect.isfunction(function := getattr(call["f"], "__origin__", call["f"])):
        watch_call(run, function)
        return
    result, _ = yield
    if isinstance(flags := plain(result), dict) and "__tyro_dummy_field__" not in flags:
        run.note_flags(flags)
        run.memory["tyro"] = flags


def _with_requests(run: Recorder, parser: Any, words: list[str]) -> list[str]:
    """Add each parser's requested options before the word that chooses its subcommand."""
    commands: Any = next((a.choices for a in parser._actions if a.nargs == SUBCOMMANDS), {})
    end = next((index for index, word in enumerate(words) if word in commands), len(words))
    actions = [a for a in parser._actions if a.nargs != SUBCOMMANDS and a.dest != "help"]
    spellings = {a.dest.replace("-", "_"): a for a in actions if not a.dest.startswith("__tyro")}
    for action in actions:
        for option in without_dashes(action.option_strings[:1]):
            spellings.setdefault(option.replace("-", "_"), action)
    added: list[str] = []
    for name, given in take(run, spellings).items():
        is_typed = any(find_name(word.partition("=")[0], [name]) for word in without_dashes(words))
        if given is None and not is_typed and "(default: None)" in str(spellings[name].help):
            continue  # an older tyro may have no word for None
        more = _words(spellings[name], name, given)
        added = [*added, *more] if spellings[name].option_strings else [*more, *added]
    rest = words[end:]
    if rest:
        rest[1:] = _with_requests(run, commands[rest[0]], rest[1:])
    return [*words[:end], *added, *rest]


def _words(action: Any, name: str, given: Any) -> list[str]:
    options = [option for option in action.option_strings if option.startswith("--")]
    if action.nargs == 0:  # --option and --no-option, or just the one that is not the default
        is_on = as_bool(name, given)
        is_lone = len(options) == 1
        return options[: is_on != action.default] if is_lone else [options[0 if is_on else 1]]
    names = re.findall(r"\w+", " ".join(re.findall(r"{(.*?)}", str(action.metavar))))
    if action.nargs in (None, 1, "?") or given is None:
        word = as_choice(given, names)
        return [f"{options[0]}={word}" if options else word]
    items = given if isinstance(given, dict) else as_list(name, given)
    return [*options[:1], *(as_choice(item, names) for item in _leaves(items))]


def _leaves(value: Any) -> list[Any]:
    """Flatten nested lists and mappings to the one row of words that tyro expects."""
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    if isinstance(value, list):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value]
