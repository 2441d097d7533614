"""Query strings to expression trees, and back. They are parsed, never evaluated.

filter     = or { "," or }
or         = and { "or" and }
and        = not { "and" not }
not        = "not" not | "(" filter ")" | comparison
comparison = operand { operator operand } | operand ["not"] "in" operand
operand    = column | number | text | True | False | None | "[" operand, ... "]"
column     = name | `any name` | ("min" | "max") "(" column ")"
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple

from tfruns_py.errors import QueryError
from tfruns_py.query.language.expressions import (
    MAX_FILTER_NESTING,
    AllOf,
    AnyOf,
    Column,
    Compare,
    Contains,
    Filter,
    IsIn,
    IsNa,
    Not,
    Order,
    all_of,
    any_of,
    compare,
)

MAX_LENGTH = 100_000

# Nothing in it backtracks, and an open quote takes the rest, so that any text is read in one pass.
_TOKEN = re.compile(
    r"""(?P<number> [-+]?(?> (?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)? | inf ) (?![\w.]) )
      | (?P<word>   \w[\w.]* )
      | (?P<quoted> `(?:[^`]|``)++` )
      | (?P<text>   '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" )
      | (?P<open>   ['"`].* )
      | (?P<sign>   [<>=!]= | && | \|\| | \S )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_CONSTANTS = {"true": True, "false": False, "none": None, "null": None, "nan": float("nan")}
_KEYWORDS = ("and", "or", "not", "in", "is")
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_HINTS = {
    "=": "Write == to compare.",
    **dict.fromkeys("'\"`", "The quote is never closed."),
    **dict.fromkeys("/-:@%", "Put a name like that in backticks, and a text or date in quotes."),
    **dict.fromkeys("+*", "There is no arithmetic in queries."),
}


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse_filter(source: str) -> Filter:
    parser = _Parser(source)
    found = parser.filter()
    if parser.tokens[-1].kind != "end":
        raise parser.error("the end")
    return found


def parse_order(source: str) -> list[Order]:
    """`eval_acc, min(Loss/val) asc`. Here a name needs backticks only if it has a comma in it."""
    _check_length(source)
    orders = []
    for item in re.findall(r"(?:`[^`]*`|[^,])+", source):
        name, *direction = re.split(r"(?<=\s)(asc|desc)\Z", item.strip(), flags=re.IGNORECASE)
        name, part = name.strip(), "value"
        if extreme := re.fullmatch(r"(min|max)\((.*)\)", name, re.IGNORECASE):
            name, part = extreme[2].strip(), extreme[1].lower()
        decreasing = direction[0].lower() == "desc" if direction else None
        orders.append(Order(Column(_unquoted(name), part), decreasing))
    return orders


def is_reserved(word: str) -> bool:
    return word.lower() in (*_KEYWORDS, *_CONSTANTS, "inf")


def _check_length(source: str) -> None:
    if len(source) > MAX_LENGTH:
        raise QueryError(f"The query is longer than {MAX_LENGTH:,} characters.")


def _unquoted(name: str) -> str:
    return name[1:-1].replace("``", "`") if name[:1] == name[-1:] == "`" else name


class _Parser:
    def __init__(self, source: str) -> None:
        _check_length(source)
        self.source = source
        found = [_Token(str(m.lastgroup), m[0], m.start()) for m in _TOKEN.finditer(source)]
        self.tokens = [_Token("end", "", len(source)), *reversed(found)]
        self.depth = 0

    def filter(self) -> Filter:
        parts = [self.either()]
        while self.take(","):
            parts.append(self.either())
        return all_of(parts)

    def either(self) -> Filter:
        parts = [self.both()]
        while self.take("or", "|", "||"):
            parts.append(self.both())
        return any_of(parts)

    def both(self) -> Filter:
        parts = [self.negation()]
        while self.take("and", "&", "&&"):
            parts.append(self.negation())
        return all_of(parts)

    def negation(self) -> Filter:
        if self.take("not", "!", "~"):
            with self.nested():
                return ~self.negation()
        if self.take("("):
            with self.nested():
                inner = self.filter()
            self.expect(")")
            return inner
        return self.comparison()

    def comparison(self) -> Filter:
        left = self.operand()
        if self.take("is"):
            operator = "!=" if self.take("not") else "=="
            return self.compared(left, operator, _CONSTANTS[self.expect("none", "true", "false")])
        if word := self.take("in", "not"):
            if word == "not":
                self.expect("in")
            inside = self.membership(left, self.operand())
            return ~inside if word == "not" else inside
        links = []
        while sign := self.take(*_MIRRORED):
            right = self.operand()
            links.append(self.compared(left, sign, right))
            left = right
        if not links and not isinstance(left, Column):
            raise self.error("a comparison")
        return all_of(links or [left])

    def compared(self, left: Any, operator: str, right: Any) -> Filter:
        if isinstance(left, Column):
            return compare(left, operator, right)
        if isinstance(right, Column):
            return compare(right, _MIRRORED[operator], left)
        raise QueryError(f"{left!r} {operator} {right!r} names no column. Names take no quotes.")

    def membership(self, left: Any, right: Any) -> Filter:
        if isinstance(left, Column) and isinstance(right, list):
            return left.isin(right)
        if isinstance(right, Column) and not isinstance(left, Column):
            return right.contains(left)
        raise QueryError(f"Cannot read {left!r} in {right!r}. Write a in [1, 2], or 'x' in tags.")

    def operand(self) -> Any:
        kind, text, _ = self.tokens[-1]
        if kind == "number":
            self.tokens.pop()
            text = text.replace("_", "")
            return int(text) if text.lstrip("+-").isdecimal() and len(text) < 300 else float(text)
        if kind == "text":
            self.tokens.pop()
            return re.sub(r"""\\(['"\\])""", r"\1", text[1:-1])
        if constant := self.take(*_CONSTANTS):
            return _CONSTANTS[constant]
        if opening := self.take("[", "("):
            with self.nested():
                return self.items("]" if opening == "[" else ")")
        return self.column("a column or a value")

    def items(self, closing: str) -> list[Any]:
        items = []
        while not self.take(closing):
            item = self.operand()
            if isinstance(item, Column):
                raise QueryError(f"A list holds values. Put {item.name} in quotes: {item.name!r}.")
            items.append(item)
            if self.tokens[-1].text != closing:
                self.expect(",", closing)
        return items

    def column(self, wanted: str = "a column") -> Column:
        kind, text, _ = self.tokens[-1]
        if kind not in ("word", "quoted") or text.lower() in _KEYWORDS:
            raise self.error(wanted)
        self.tokens.pop()
        if text.lower() in ("min", "max") and self.take("("):
            with self.nested():
                name = self.column().name
            self.expect(")")
            return Column(name, text.lower())
        return Column(_unquoted(text))

    def take(self, *choices: str) -> str | None:
        """Step over the next token, and return it, if it is one of `choices`."""
        if self.tokens[-1].text.lower() in choices:
            return self.tokens.pop().text.lower()
        return None

    def expect(self, *choices: str) -> str:
        if taken := self.take(*choices):
            return taken
        raise self.error(" or ".join(map(repr, choices)))

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_FILTER_NESTING:
            raise QueryError(f"The query is nested more than {MAX_FILTER_NESTING} deep.")
        yield
        self.depth -= 1

    def error(self, wanted: str) -> QueryError:
        kind, text, position = self.tokens[-1]
        hint = _HINTS.get(text[:1] if kind in ("number", "open") else text, "")
        if kind == "word" and text.lower() not in _KEYWORDS:
            hint = "Put a name with spaces in backticks, and 'and' or 'or' between conditions."
        found = "it ends" if kind == "end" else f"found {text[:40]!r}"
        excerpt = self.source[max(0, position - 60) : position + 60]
        return QueryError(
            f"Cannot read {excerpt!r}: expected {wanted}, but {found}. {hint}".strip()
        )


def spell(node: Filter) -> str:
    """The query string that parses to this filter. One that every run passes is empty."""
    match node:
        case Column(name, part):
            is_word = re.fullmatch(r"[^\W\d][\w.]*", name) and not is_reserved(name)
            word = name if is_word else f"`{name.replace('`', '``')}`"
            return word if part == "value" else f"{part}({word})"
        case AllOf(parts) | AnyOf(parts):
            return (" and " if isinstance(node, AllOf) else " or ").join(map(_enclosed, parts))
        case Not(IsNa(column)):
            return f"{spell(column)} is not None"
        case Not(Compare(column, "==", other)):
            return f"{spell(column)} != {_spelled(other)}"
        case Not(inner):
            return f"not {_enclosed(inner)}"
        case IsNa(column):
            return f"{spell(column)} is None"
        case Compare(column, sign, other):
            return f"{spell(column)} {sign} {_spelled(other)}"
        case IsIn(column, values):
            return f"{spell(column)} in {_spelled(list(values))}"
        case Contains(column, item):
            return f"{_spelled(item)} in {spell(column)}"
    raise TypeError(node)


def spell_order(orders: Iterable[Order]) -> str:
    return ", ".join(spell(order.column) + ("" if order.decreasing else " asc") for order in orders)


def _enclosed(node: Filter) -> str:
    return f"({spell(node)})" if isinstance(node, AllOf | AnyOf) else spell(node)


def _spelled(value: Any) -> str:
    match value:
        case Column():
            return spell(value)
        case list():
            return f"[{', '.join(map(_spelled, value))}]"
        case datetime():
            return f"'{value}'"
        case str():
            return "'" + re.sub(r"(['\\])", r"\\\1", value) + "'"
    return repr(value)
