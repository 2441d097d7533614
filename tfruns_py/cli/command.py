"""Typer's commands, made to convert only the values that need it.

A Typer that converts with pydantic would spend a third of a short command's time on loading that.
"""

import re
from functools import partial
from typing import Any

from typer.core import TyperCommand, TyperGroup


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _sparing(super().get_params(ctx))


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _sparing(super().get_params(ctx))


def _sparing(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        if hasattr(parameter, "type_descriptor"):  # which the Typers without pydantic lack
            parameter.process_value = partial(_processed, parameter)
    return parameters


def _processed(parameter: Any, context: Any, value: Any) -> Any:
    kind = parameter.type_descriptor.annotation
    if kind is int and re.fullmatch(r"[0-9]{1,18}", str(value)):
        value = int(value)
    is_ready = value is None or type(value) is kind or kind == list[str]
    if not is_ready or (parameter.required and not value):
        return type(parameter).process_value(parameter, context, value)
    return parameter.callback(context, parameter, value) if parameter.callback else value
