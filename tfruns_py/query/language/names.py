"""Which column a name means, and which run the end of an id."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from functools import lru_cache

from tfruns_py.errors import ColumnError, QueryError, listed
from tfruns_py.rundir import RESULT_PREFIXES

#: The fewest characters of an id's end that can stand for it.
SHORTEST_ENDING = 4
_ACCURACY = re.compile(r"(?<![a-z])(acc)uracy(?![a-z])", re.IGNORECASE)
_PREFIX = re.compile(r"^(eval|flag|metric|prop)_")


def resolve_name(name: str, columns: Collection[str]) -> list[str]:
    """The column that `name` means, as each spelling that runs have for it, the closest first.

    There are two spellings where some runs say `acc` and others `accuracy`.
    """
    ways: list[tuple[tuple[str, ...], Callable[[str], str]]] = [
        (("",), _one_word),
        (("flag_", "metric_"), _one_word),
        (("",), _loose),
        (("flag_", "metric_"), _loose),
        (("prop_",), _one_word),
        (("prop_",), _loose),
    ]
    known = tuple(columns)
    for prefixes, key in ways:
        by_key = _grouped(known, key)
        fits = [
            column
            for prefix in prefixes
            for column in by_key.get(key(prefix + name), ())
            if column.startswith(prefix)
        ]
        if len({_one_word(column) for column in fits}) > 1:
            raise ColumnError(f"{name!r} fits several columns: {listed(sorted(fits))}. Name one.")
        if fits:
            return sorted(fits, key=lambda column: (not column.endswith(name), column))
    raise ColumnError(f"No column {name!r:.200}. {_nearest(name, columns)}")


def marks_as_letters(text: str) -> str:
    """A text of the same length for a regular expression to find words in.

    To `re`, a combining mark or a joiner ends a word. Thai, Hindi and Persian spell with them.
    """
    if text.isascii():
        return text
    return "".join("ª" if _is_mark(character) else character for character in text)


def words_in(text: str, pattern: str) -> list[str]:
    """As `re.findall`, where a mark counts as a letter."""
    return [text[slice(*found.span())] for found in re.finditer(pattern, marks_as_letters(text))]


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "M" or character in "\u200c\u200d"


def id_ending_in(text: str, ids: Iterable[str]) -> str | None:
    """The id that `text` is, or else the one that it ends, if it is long enough to stand for it."""
    fits = sorted(run_id for run_id in ids if run_id.endswith(text))
    if text in fits or len(text) < SHORTEST_ENDING:
        return text if text in fits else None
    if len(fits) > 1:
        raise QueryError(f"Several ids end in {text!r}: {listed(fits)}. Give more of one.")
    return fits[0] if fits else None


@lru_cache(maxsize=8)  # a table resolves each of its names among the same columns
def _grouped(columns: tuple[str, ...], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for column in columns:
        groups.setdefault(key(column), []).append(column)
    return groups


@lru_cache(maxsize=4096)
def _one_word(column: str) -> str:
    return _ACCURACY.sub(r"\1", column) if column.lower().startswith(RESULT_PREFIXES) else column


@lru_cache(maxsize=4096)
def _loose(column: str) -> str:
    """Without case and punctuation, and composed as Python composes the name of a variable."""
    words = words_in(unicodedata.normalize("NFKC", column), r"[^\W_]+")
    return _one_word("_".join(words)).replace("_", "").casefold()


def _nearest(name: str, columns: Collection[str]) -> str:
    spellings = {_PREFIX.sub("", column): column for column in columns} | {c: c for c in columns}
    if close := get_close_matches(name, spellings, n=1):
        return f"Did you mean {spellings[close[0]]!r}?"
    results_first = sorted(
        columns, key=lambda c: (not c.startswith(RESULT_PREFIXES), "_" not in c, c)
    )
    return f"The columns are {listed(results_first)}."
