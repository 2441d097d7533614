"""Finds the secrets in text that is not ours: output, errors, source and the files of a run.

Such text has `token=5` and `password: required` too. So here a name is not enough: the value must
be one that we know, or be written as a key is.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache

from tfruns_py.common.secrets import (
    BY_SHAPE,
    KEY_ENDINGS,
    MASK,
    NOTHING,
    RANDOM,
    SECRET_ENDINGS,
    hear,
    is_secret,
    judge,
    known,
    known_as,
    known_in,
    learn,
)

#: Where a secret begins and ends, and its name.
Span = tuple[int, int, str]

_KEYWORDS = (*SECRET_ENDINGS[1:], *KEY_ENDINGS, "authorization")
#: Text with none of these has no secret's name or shape, and most output has none.
_SIGNS = re.compile(
    rf"(?:{'|'.join(_KEYWORDS)})s?\d*[\"' \t:=|-]|://|hf_|sk-|gh._|github_|glpat-|xox|wandb_v1|akia"
)
_NAME_LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789_.-"
_LONGEST_NAME, _MOST_KEYS = 80, 20
#: In these a value needs no quotes, and goes on to the end of its line.
_BY_LINES = (".cfg", ".conf", ".ini", ".yaml", ".yml")
#: These also mean a piece of a text and a pass over the data.
_WEAK_NAMES = ("token", "pass")


def mask_message(text: str, is_data: bool = False) -> str:
    """Mask the secrets in what a script has printed or raised, or as data, in a run's label."""
    hear()
    return with_masks(text, spans) if (spans := secrets_in(text, is_data=is_data)) else text


def with_masks(text: str, spans: Iterable[Span]) -> str:
    pieces, done = [], 0
    for start, end, _ in spans:
        pieces += [text[done:start], MASK]
        done = end
    return "".join([*pieces, text[done:]])


def secrets_in(text: str, source: str = "", is_data: bool = False) -> list[Span]:
    """The secrets in a text, in order. Those in the `source` file of this name are learned."""
    lower = text.lower() if text.isascii() else text.encode("ascii", "replace").decode().lower()
    found = [*_named(text, lower, source), *_shaped(text)] if _SIGNS.search(lower) else []
    for start, end, name in found if source else ():
        learn(name, text[start:end])
    return merged([*found, *known_in(text, is_data), *_repeats(text, found)])


def _repeats(text: str, found: list[Span]) -> Iterator[Span]:
    """Where a key that has shown by its name is without it, as in the output of an old run."""
    for value, name in {text[start:end]: name for start, end, name in found[:_MOST_KEYS]}.items():
        if _patterns()[1].fullmatch(value):
            yield from ((*match.span(), name) for match in re.finditer(re.escape(value), text))


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap as one. It takes the name that was given first."""
    found: list[Span] = []
    for start, end, name in sorted(spans, key=lambda span: span[0]):
        if found and start < found[-1][1]:
            found[-1] = found[-1][0], max(end, found[-1][1]), found[-1][2]
        else:
            found.append((start, end, name))
    return found


def _shaped(text: str) -> Iterator[Span]:
    for match in BY_SHAPE.finditer(text):
        kind = match.lastgroup or ""
        if not _is_a_stand_in(match[kind]):
            yield (*match.span(kind), kind)
    for match in _patterns()[2].finditer(text) if "PRIVATE KEY-" in text else ():
        yield (*match.span(1), "private_key")


def _named(text: str, lower: str, source: str) -> Iterator[Span]:
    """Regular expressions are too slow to try on all of the output, so keywords lead to them."""
    for keyword in _KEYWORDS:
        # A word by itself, as in `per token 0.3`, is on each line of some logs.
        for found in re.finditer(rf"{keyword}(?!(?<= {keyword})s? \w)", lower):
            at = found.start()
            if match := _patterns()[0].match(text, at + len(keyword)):
                before = lower[max(0, at - _LONGEST_NAME) : at]
                name = text[at - len(before) + len(before.rstrip(_NAME_LETTERS)) : match.end("end")]
                start, end = match.span("value")
                is_quoted = text[start] in "\"'"
                start, end = start + is_quoted, end - is_quoted
                if not is_quoted and source.endswith(_BY_LINES) and _begins_its_line(before):
                    end = start + len(re.split(r"\s+#|\s*\n|\s*\Z", text[start : start + 999])[0])
                if _is_secret(name, match, text[start:end], is_quoted, source):
                    yield start, end, name.lstrip("-")


def _begins_its_line(before: str) -> bool:
    return not before.rpartition("\n")[2].strip().rstrip(_NAME_LETTERS)


def _is_secret(name: str, match: re.Match[str], value: str, is_quoted: bool, source: str) -> bool:
    is_prose = match["space"] and not name.startswith("--")
    if is_prose or not is_secret(name, value) or _is_a_stand_in(value):
        return False
    if not judge(name)[0]:  # but it looks random, as ids in the output do too
        return bool(source)
    is_code = source.endswith(".py")
    is_weak = name.lower() in _WEAK_NAMES or match["beside"]
    if value in known and (not is_weak or value in known_as(name)):
        return is_quoted or not is_code
    shape = RANDOM if name.lower() in _WEAK_NAMES and not source else _patterns()[1]
    looks_like_a_key = bool(shape.fullmatch(value))
    if is_quoted:  # but not a sentence, a variable's name, or what follows `print("password:"`
        return not re.fullmatch(r"[,)\]+%.].*|.* .*|[A-Z]+(_[A-Z]+)+", value) and (
            looks_like_a_key or not is_weak
        )
    is_setting = source and not is_weak and not source.endswith(".json") and value[0] not in "|>&*!"
    return not is_code and bool(looks_like_a_key or is_setting)


def _is_a_stand_in(value: str) -> bool:
    """Whether it is empty, or says where the secret comes from, as `$KEY` and `{key}` do."""
    is_masked = not value.strip("*?") or value.startswith(MASK)
    return (
        is_masked or value.lower() in NOTHING or bool(re.match(r"\$[{(A-Z\d]|[{<~]|%[(s]", value))
    )


@cache
def _patterns() -> tuple[re.Pattern[str], ...]:
    """What follows a keyword up to its value, what a key looks like, and a key in PEM format."""
    after_keyword = r"""
        (?P<end> s?\d* )
        (?: ["']\]? [ \t]* [:=]                               # "name": or ["name"] =
          | ["'] [^()]{0,300}? \bdefault [ ]?=                # an option's default
          | [ \t]* : [ \t]* [\w\[\]|. ]{1,30} [ ]= (?=[ ])    # name: str =
          | [ \t]* [:=]
          | (?P<beside> ["'], | [ \t]* [|] )                  # in a call, or in a table
          | (?P<space> [ ] ) )
        [ \t]* (?: Bearer[ ] | Basic[ ] )?
        (?P<value> "(?:\\.|[^"\\\n])*" | '[^'\n]*'
                 | [^\s"',;&|\\=()\[\]-] (?: [^\s"',;&|\\(){}\[\]] | [,;&](?![\w.-]+=)(?=\w) )* )
    """
    return (
        re.compile(after_keyword, re.VERBOSE),
        re.compile(
            r"(?=.*\d)(?=.*[a-zA-Z])(?![\d.e+-]+\D{,6}$)(?![\w.]+\.[a-z]{2,5}$)[^\s/~.]\S{7,}"
        ),
        re.compile(r"PRIVATE KEY-----(?:\s|\\n)*(.{16,20000}?)(?:\s|\\n)*-----END", re.DOTALL),
    )
