"""click, and Typer, which has its own copy of it. Requested values go in as if they were typed."""

from __future__ import annotations

import inspect
from enum import Enum
from typing import Any

from tfruns_py.record.capture import Arguments, Steps, hook, is_own, takes_flags, watch_parameters
from tfruns_py.record.flags import as_bool, as_choice, as_list, bare, refuse_the_rest, take
from tfruns_py.record.recorder import Recorder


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
    name, negations = parameter.name, bare(parameter.secondary_opts)
    options = [o for o in (*bare(parameter.opts), *negations) if o.replace("-", "_") != name]
    for spelling, given in take(run, [name, *options], lambda _: name, groups=()).items():
        value = None if given is None else _as_typed(parameter, spelling, given)
        call["opts"] = {**call["opts"], name: not value if spelling in negations else value}
        yield
        if given is None:  # which some versions take for "not given"
            context.params[name] = None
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
    return bool(code and not is_completing and is_own(run, code.co_filename) and takes_flags(run))


def _as_typed(parameter: Any, spelling: str, given: Any) -> Any:
    name, chosen = parameter.name, getattr(parameter, "flag_value", None)
    if getattr(parameter, "is_bool_flag", False):
        is_on = as_bool(spelling, given)
        return is_on if spelling == name or chosen is not False else not is_on
    if getattr(parameter, "is_flag", False) and spelling != name:
        return chosen if as_bool(spelling, given) else None

    def word(value: Any) -> str:
        choices = getattr(getattr(parameter, "type", None), "choices", ())
        return as_choice(value, [choice.name for choice in choices if isinstance(choice, Enum)])

    def words(value: Any, depth: int) -> Any:
        return [words(v, depth - 1) for v in as_list(name, value)] if depth else word(value)

    return words(given, parameter.multiple + (parameter.nargs != 1))
