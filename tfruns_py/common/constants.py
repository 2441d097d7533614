"""Reads a constant's value from source code, without running that code."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

_OPERATIONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
}
_LARGEST, _LARGEST_EXPONENT = 2**64, 64


def constant_value(node: ast.expr) -> Any:
    """Like `ast.literal_eval`, but also for arithmetic on numbers, such as `5 * 8`."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -_number(node.operand)
    if not (isinstance(node, ast.BinOp) and type(node.op) in _OPERATIONS):
        return ast.literal_eval(node)
    left, right = _number(node.left), _number(node.right)
    if isinstance(node.op, ast.Pow) and abs(right) > _LARGEST_EXPONENT:
        raise ValueError("a power that could take long to compute")
    try:
        value = _OPERATIONS[type(node.op)](left, right)
    except ArithmeticError as error:
        raise ValueError(error) from None
    if isinstance(value, complex) or abs(value) > _LARGEST:
        raise ValueError("not a number that a flag would have")
    return value


def _number(node: ast.expr) -> Any:
    if type(value := constant_value(node)) not in (int, float):
        raise ValueError("not a number")
    return value
