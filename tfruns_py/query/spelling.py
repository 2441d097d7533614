"""Expression trees back to the strings that they would be parsed from."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from tfruns_py.query import expressions as ex
from tfruns_py.query.parser import is_reserved


def spell(node: ex.Filter) -> str:
    """The filter that every run passes is the empty string."""
    match node:
        case ex.Column(name, part):
            is_word = re.fullmatch(r"[^\W\d][\w.]*", name) and not is_reserved(name)
            word = name if is_word else f"`{name.replace('`', '``')}`"
            return word if part == "value" else f"{part}({word})"
        case ex.AllOf(parts) | ex.AnyOf(parts):
            return (" and " if isinstance(node, ex.AllOf) else " or ").join(map(_enclosed, parts))
        case ex.Not(ex.IsNa(column)):
            return f"{spell(column)} is not None"
        case ex.Not(ex.Compare(column, "==", other)):
            return f"{spell(column)} != {_operand(other)}"
        case ex.Not(inner):
            return f"not {_enclosed(inner)}"
        case ex.IsNa(column):
            return f"{spell(column)} is None"
        case ex.Compare(column, sign, other):
            return f"{spell(column)} {sign} {_operand(other)}"
        case ex.IsIn(column, values):
            return f"{spell(column)} in {_operand(list(values))}"
        case ex.Contains(column, item):
            return f"{_operand(item)} in {spell(column)}"
    raise TypeError(node)


def spell_order(orders: Iterable[ex.Order]) -> str:
    return ", ".join(spell(order.column) + ("" if order.decreasing else " asc") for order in orders)


def _enclosed(node: ex.Filter) -> str:
    return f"({spell(node)})" if isinstance(node, ex.AllOf | ex.AnyOf) else spell(node)


def _operand(value: Any) -> str:
    match value:
        case ex.Column():
            return spell(value)
        case list():
            return f"[{', '.join(map(_operand, value))}]"
        case datetime():
            return f"'{value}'"
        case str():
            return "'" + re.sub(r"(['\\])", r"\\\1", value) + "'"
    return repr(value)
