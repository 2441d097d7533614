"""click, and Typer, which has its own copy of click. Requested values are passed in as if typed."""

from __future__ import annotations

import functools
import inspect
from enum import Enum
from typing import Any

from tfruns_py.errors import FlagError
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.flags.conversion import (
    Keys,
    apply_converter,
    as_bool,
    as_choice,
    as_list,
    as_word,
    without_dashes,
)
from tfruns_py.tracking.flags.requested import refuse_the_rest, take
from tfruns_py.tracking.flags.used import watch_parameters
from tfruns_py.tracking.ownership import has_flags
from tfruns_py.tracking.recorder import Recorder


@hook(
    "flags",
    "click:Parameter.handle_parse_result",
    "typer.core:TyperArgument.handle_parse_result",
    "typer.core:TyperOption.handle_parse_result",
)
def _parameter(run: Recorder, call: Arguments) -> Steps:
    parameter, context = call["self"], call["ctx"]
    if not (parameter.expose_value and _is_the_scripts(run, context)):
        return
    name, negations = parameter.name, without_dashes(parameter.secondary_opts)
    spellings = [*without_dashes(parameter.opts), *negations]
    options = [option for option in spellings if option.replace("-", "_") != name]
    chosen = getattr(parameter, "flag_value", None)
    groups = [name] if _has_converter(parameter) else []
    for spelling, given in take(run, [name, *options], lambda _: name, groups).items():
        if isinstance(given, Keys):
            given = given.set_in(parameter.default)
        is_single = parameter.nargs == 1 and not parameter.multiple
        if given is None or (groups and is_single and not getattr(parameter, "is_flag", False)):
            value = _converted(parameter, context, given)
        elif given is False and spelling == name and isinstance(chosen, str):
            value = False  # which an option with a `flag_value` would turn into text
        else:
            typed = _as_typed(parameter, spelling, given)
            call["opts"] = {**call["opts"], name: not typed if spelling in negations else typed}
            yield
            return
        call["opts"] = {**call["opts"], name: as_word(given)}  # so that click does not prompt
        parameter.process_value = lambda *_, made=value: made
        try:
            yield
        finally:
            parameter.__dict__.pop("process_value", None)  # an older Typer comes here twice
        return


@hook(
    "flags",
    "click:Command.parse_args",
    "typer.core:TyperCommand.parse_args",
    "typer.core:TyperGroup.parse_args",
)
def _command(run: Recorder, call: Arguments) -> Steps:
    yield
    context = call["ctx"]
    if _is_the_scripts(run, context):
        is_chained = context.parent and getattr(context.parent.command, "chain", False)
        if not (hasattr(context.command, "list_commands") or is_chained):
            refuse_the_rest(run)
        context.params.update(run.as_first_run(context.params))
        run.note_flags(context.params)


@hook("flags", "click:Command.invoke", "typer.core:TyperCommand.invoke")
def _invoke(run: Recorder, call: Arguments) -> None:
    if _is_the_scripts(run, call["ctx"]):
        watch_parameters(run, call["ctx"].command.callback, call["ctx"].params)


def _is_the_scripts(run: Recorder, context: Any) -> bool:
    code = getattr(inspect.unwrap(context.command.callback), "__code__", None)
    is_completing = context.resilient_parsing
    return bool(code and not is_completing and has_flags(run, code.co_filename))


def _has_converter(parameter: Any) -> bool:
    """Whether the value goes through the user's own callback or type."""
    kind = getattr(parameter, "type", parameter)  # a newer Typer has no types
    is_builtin = type(kind).__module__.startswith(("click.", "typer."))
    return bool(parameter.callback) or hasattr(kind, "func") or not is_builtin


def _converted(parameter: Any, context: Any, given: Any) -> Any:
    convert = functools.partial(parameter.process_value, context)
    try:
        return None if given is None else apply_converter(convert, given, parameter.default)
    except Exception as error:  # noqa: BLE001 - the script's own converter, which may raise anything
        raise FlagError(f"Flag {parameter.name!r} cannot be {given!r}: {error}") from None


def _as_typed(parameter: Any, spelling: str, given: Any) -> Any:
    name, chosen = parameter.name, getattr(parameter, "flag_value", None)
    if getattr(parameter, "is_bool_flag", False):
        is_on = as_bool(spelling, given)
        turns_off = chosen is False and spelling != name and not parameter.secondary_opts
        return is_on != turns_off
    if getattr(parameter, "is_flag", False) and spelling != name:
        return chosen if as_bool(spelling, given) else None

    def word(value: Any) -> str:
        choices = getattr(getattr(parameter, "type", None), "choices", ())
        return as_choice(value, [choice.name for choice in choices if isinstance(choice, Enum)])

    def words(value: Any, depth: int) -> Any:
        return [words(v, depth - 1) for v in as_list(name, value)] if depth else word(value)

    return words(given, parameter.multiple + (parameter.nargs != 1))
