"""Parses query strings into expressions, and writes expressions back as strings.

Strings are parsed by this grammar, and never evaluated:

filter     = or { "," or }
or         = and { "or" and }
and        = not { "and" not }
not        = "not" not | "(" filter ")" | comparison
comparison = sum { operator sum } | sum ["not"] "in" sum
sum        = product { ("+" | "-") product }
product    = operand { ("*" | "/") operand }
operand    = column | number | text | True | False | None | "[" sum, ... "]"
           | "-" operand | "(" sum ")" | function "(" sum ["," ["last" "="] sum] ")"
column     = name | `any name`
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from tfruns_py.errors import QueryError, suggestion
from tfruns_py.query import expressions as ex
from tfruns_py.query.expressions import Column, Filter, Order

MAX_LENGTH = 100_000
T = TypeVar("T")

# No part backtracks, and an unclosed quote takes the rest, so any text is read in linear time.
_TOKEN = re.compile(
    r"""(?P<date>   \d{4}-\d\d-\d\d )
      | (?P<number> (?> (?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)? | inf ) (?![\w.]) )
      | (?P<word>   \w[\w.]* )
      | (?P<quoted> `(?:[^`]|``)++` )
      | (?P<text>   '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" )
      | (?P<open>   ['"`].* )
      | (?P<sign>   [<>=!]= | && | \|\| | \S )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
#: Words with only `/` or `-` between them, as in a curve's name.
JOINED = re.compile(r"\w(?:[\w./-]*\w)?")
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_HINTS = {
    "=": "Write == to compare.",
    "date": "Put a date in quotes.",
    **dict.fromkeys("'\"`", "The quote is never closed."),
    **dict.fromkeys(":@%", "Put a name like that in backticks, and a text or date in quotes."),
    **dict.fromkeys("*^", "The arithmetic in queries is + - * / and abs."),
}
_FUNCTIONS = ("abs", "min", "max", *ex.OF_CURVES)
_AFTER_AN_OPERAND = (*"+-*/", *_MIRRORED, "in", "not", "is")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Written(Column):
    """An item of `order` or `columns` that may be a name or an expression, until it is resolved."""

    source: str

    @property
    def text(self) -> str:
        return self.source


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Joined(Column):
    """A name such as `Loss` in `Loss/train`, where the user may have meant the `whole` text."""

    whole: str


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse_filter(source: str) -> Filter:
    return _Parser(source).whole(_Parser.filter)


def parse_column(source: str) -> Column:
    """Parse an expression, such as `val_loss - loss` or `gap = val_loss - loss`."""
    return _Parser(source).whole(_Parser.definition)


def parse_order(source: str) -> list[Order]:
    """Parse a list such as `eval_acc, min(Loss/val) asc`. A name with a comma needs backticks."""
    _check_length(source)
    items: list[list[str]] = []
    depth = 0
    for piece in re.findall(r"(?:`[^`]*`|[^,])+", source):
        items += [] if depth > 0 else [[]]
        items[-1].append(piece)
        bare = re.sub(r"`[^`]*`", "", piece)
        if depth > 0 or re.search(r"\b(at|mean) *\(", bare, re.IGNORECASE):  # these take commas
            depth = max(depth, 0) + bare.count("(") - bare.count(")")
    orders = []
    for item in map(",".join, items):
        text, *direction = re.split(r"(?<=\s)(asc|desc)\Z", item.strip(), flags=re.IGNORECASE)
        decreasing = direction[0].lower() == "desc" if direction else None
        orders.append(Order(written(text.strip()), decreasing))
    return orders


def written(text: str) -> Column:
    """Parse one item of a list of columns: a name, its `min` or `max`, or an expression."""
    name, statistic = text, "value"
    if extreme := re.fullmatch(r"(min|max)\((.*)\)", text, re.IGNORECASE):
        name, statistic = extreme[2].strip(), extreme[1].lower()
    if re.fullmatch(r"\w[\w.]*|`(?:[^`]|``)++`", ex.marks_as_letters(name)):
        return Column(_unquoted(name), statistic)
    return Written(name, statistic, source=text)


def _check_length(source: str) -> None:
    if len(source) > MAX_LENGTH:
        raise QueryError(f"The query is longer than {MAX_LENGTH:,} characters.")


def _unquoted(name: str) -> str:
    return name[1:-1].replace("``", "`") if name[:1] == name[-1:] == "`" else name


class _Parser:
    def __init__(self, source: str) -> None:
        _check_length(source)
        self.source = source
        letters = ex.marks_as_letters(source)
        found = [
            _Token(str(m.lastgroup), source[slice(*m.span())], m.start())
            for m in _TOKEN.finditer(letters)
        ]
        self.tokens = [_Token("end", "", len(source)), *reversed(found)]
        self.depth = 0
        #: For each opening parenthesis, by position: the token after its closing parenthesis.
        self.after: dict[int, str] = {}
        opened = []
        for token, following in pairwise(found):
            if token.text == "(":
                opened.append(token.position)
            elif token.text == ")" and opened:
                self.after[opened.pop()] = following.text.lower()
        #: By position: the longer name, like `Loss/train`, that the word there may be part of.
        self.joined: dict[int, str] = {}
        for words in (m for m in JOINED.finditer(letters) if "/" in m[0] or "-" in m[0]):
            self.joined |= dict.fromkeys(range(*words.span()), source[slice(*words.span())])

    def whole(self, rule: Callable[["_Parser"], T]) -> T:
        found = rule(self)
        if self.tokens[-1].kind != "end":
            raise self.error("the end")
        return found

    def definition(self) -> Column:
        name = ""
        if len(self.tokens) > 2 and self.tokens[-2].text == "=":
            name = self.name()
            self.tokens.pop()
        if not isinstance(found := self.sum(), Column):
            raise QueryError(f"{self.source!r:.60} names no column.")
        return found.named(name) if name else found

    def filter(self) -> Filter:
        parts = [self.either()]
        while self.take(","):
            parts.append(self.either())
        return ex.all_of(parts)

    def either(self) -> Filter:
        parts = [self.both()]
        while self.take("or", "|", "||"):
            parts.append(self.both())
        return ex.any_of(parts)

    def both(self) -> Filter:
        parts = [self.negation()]
        while self.take("and", "&", "&&"):
            parts.append(self.negation())
        return ex.all_of(parts)

    def negation(self) -> Filter:
        if self.take("not", "!", "~"):
            with self.nested():
                return ~self.negation()
        if self.after.get(self.tokens[-1].position) not in _AFTER_AN_OPERAND and self.take("("):
            with self.nested():
                inner = self.filter()
            self.expect(")")
            return inner
        return self.comparison()

    def comparison(self) -> Filter:
        left = self.sum()
        if self.take("is"):
            operator = "!=" if self.take("not") else "=="
            return self.compared(left, operator, ex.CONSTANTS[self.expect("none", "true", "false")])
        if word := self.take("in", "not"):
            if word == "not":
                self.expect("in")
            is_tuple = self.take("(")
            inside = self.membership(left, self.items(")") if is_tuple else self.operand())
            return ~inside if word == "not" else inside
        links = []
        while sign := self.take(*_MIRRORED):
            right = self.sum()
            links.append(self.compared(left, sign, right))
            left = right
        if not links and not isinstance(left, Column):
            raise self.error("a comparison")
        return ex.all_of(links or [left])

    def compared(self, left: Any, operator: str, right: Any) -> Filter:
        if isinstance(left, Column):
            return ex.compare(left, operator, right)
        if isinstance(right, Column):
            return ex.compare(right, _MIRRORED[operator], left)
        raise QueryError(f"{left!r} {operator} {right!r} names no column. Names take no quotes.")

    def membership(self, left: Any, right: Any) -> Filter:
        if isinstance(left, Column) and isinstance(right, list):
            return left.isin(right)
        if isinstance(right, Column) and not isinstance(left, Column):
            return right.contains(left)
        raise QueryError(f"Cannot read {left!r} in {right!r}. Write a in [1, 2], or 'x' in tags.")

    def sum(self) -> Any:
        found = self.product()
        while sign := self.take("+", "-"):
            found = _applied(sign, found, self.product())
        return found

    def product(self) -> Any:
        found = self.operand()
        while sign := self.take("*", "/"):
            found = _applied(sign, found, self.operand())
        return found

    def operand(self) -> Any:
        kind, text, _ = self.tokens[-1]
        if kind == "number":
            self.tokens.pop()
            text = text.replace("_", "")
            return int(text) if text.isdecimal() and len(text) < 300 else float(text)
        if kind == "text":
            self.tokens.pop()
            return re.sub(r"""\\(['"\\])""", r"\1", text[1:-1])
        if constant := self.take(*ex.CONSTANTS):
            return ex.CONSTANTS[constant]
        if sign := self.take("-", "+"):
            with self.nested():
                inner = self.operand()
            if type(inner) in (int, float):  # negate directly, so a large integer stays exact
                return -inner if sign == "-" else inner
            return ex.formula("negative", inner) if sign == "-" else ex.formula("*", 1, inner)
        if self.take("["):
            return self.items("]")
        if self.take("("):
            with self.nested():
                first = [] if self.tokens[-1].text == ")" else [self.sum()]
            if first and self.expect(")", ",") == ")":
                return first[0]
            return self.items(")", *first)
        whole = self.joined.get(self.tokens[-1].position)
        name = self.name()
        if text.lower() in _FUNCTIONS and self.take("("):
            with self.nested():
                return self.call(text.lower())
        if self.tokens[-1].text == "(":
            hint = suggestion(name[:40], _FUNCTIONS)
            raise QueryError(f"Cannot read {name!r:.40} as a function. {hint}")
        return Joined(name, whole=whole) if whole else Column(name)

    def call(self, function: str) -> Any:
        first, more = self.argument(function != "abs"), []
        if function == "at":
            self.expect(",")
            more.append(self.sum())
        elif function == "mean" and self.take(","):
            self.expect("last")
            self.expect("=")
            more.append(self.sum())
        self.expect(")")
        if function == "abs":
            return _applied("abs", first)
        if not isinstance(first, Column):
            raise QueryError(f"{function} takes the name of a curve, and not {first!r:.60}.")
        return getattr(first, function)(*more)

    def argument(self, is_curve: bool) -> Any:
        """Parse a function's argument. If it must be a curve, `Loss/train` is one name."""
        start = self.tokens[-1].position
        if not (is_curve and (whole := self.joined.get(start))):
            return self.sum()
        while self.tokens[-1].position < start + len(whole):
            self.tokens.pop()
        return Column(whole)

    def items(self, closing: str, *first: Any) -> list[Any]:
        items = list(first)
        with self.nested():
            while not self.take(closing):
                items.append(self.sum())
                if self.tokens[-1].text != closing:
                    self.expect(",", closing)
        for item in (item for item in items if isinstance(item, Column)):
            raise QueryError(f"A list holds values. Put {item.name} in quotes: {item.name!r}.")
        return items

    def name(self) -> str:
        kind, text, _ = self.tokens[-1]
        if kind not in ("word", "quoted") or text.lower() in ex.KEYWORDS:
            raise self.error("a column or a value")
        return _unquoted(self.tokens.pop().text)

    def take(self, *choices: str) -> str | None:
        """Consume and return the next token, if it is one of `choices`."""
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
        if self.depth > ex.MAX_FILTER_NESTING:
            raise QueryError(f"The query is nested more than {ex.MAX_FILTER_NESTING} deep.")
        yield
        self.depth -= 1

    def error(self, wanted: str) -> QueryError:
        kind, text, position = self.tokens[-1]
        hint = _HINTS.get(text[:1] if kind == "open" else kind if kind == "date" else text, "")
        if kind == "word" and text.lower() not in ex.KEYWORDS:
            hint = "Put a name with spaces in backticks, and 'and' or 'or' between conditions."
        found = "it ends" if kind == "end" else f"found {text[:40]!r}"
        excerpt = self.source[max(0, position - 60) : position + 60]
        return QueryError(
            f"Cannot read {excerpt!r}: expected {wanted}, but {found}. {hint}".strip()
        )


def _applied(function: str, *operands: Any) -> Any:
    """Build a formula or, if all operands are numbers, compute its value."""
    if all(type(operand) in (int, float) for operand in operands):
        return math.nan if (value := ex.calculate(function, *operands)) is None else value
    return ex.formula(function, *operands)


def spell(node: Filter) -> str:
    """Write a filter as a query string. A filter with no conditions gives an empty string."""
    match node:
        case Column():
            return node.text
        case ex.AllOf(parts) | ex.AnyOf(parts):
            return (" and " if isinstance(node, ex.AllOf) else " or ").join(map(_enclosed, parts))
        case ex.Not(ex.IsNa(column)):
            return f"{spell(column)} is not None"
        case ex.Not(ex.Compare(column, "==", other)):
            return f"{spell(column)} != {_spelled(other)}"
        case ex.Not(inner):
            return f"not {_enclosed(inner)}"
        case ex.IsNa(column):
            return f"{spell(column)} is None"
        case ex.Compare(column, sign, other):
            return f"{spell(column)} {sign} {_spelled(other)}"
        case ex.IsIn(column, values):
            return f"{spell(column)} in {_spelled(list(values))}"
        case ex.Contains(column, item):
            return f"{_spelled(item)} in {spell(column)}"
    raise TypeError(node)


def completions(names: Iterable[str]) -> list[str]:
    """Return the completions for typing a query: these columns, then the functions."""
    return [*(Column(name).text for name in names), *(f"{name}(" for name in _FUNCTIONS)]


def spell_order(orders: Iterable[Order]) -> str:
    return ", ".join(spell(order.column) + ("" if order.decreasing else " asc") for order in orders)


def _enclosed(node: Filter) -> str:
    return f"({spell(node)})" if isinstance(node, ex.AllOf | ex.AnyOf) else spell(node)


def _spelled(value: Any) -> str:
    match value:
        case Column():
            return spell(value)
        case list():
            return f"[{', '.join(map(_spelled, value))}]"
        case date():
            return f"'{value}'"
        case str():
            return "'" + re.sub(r"(['\\])", r"\\\1", value) + "'"
    return repr(value)
