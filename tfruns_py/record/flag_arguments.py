"""Flags on the command line, and `--help`."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfruns_py.errors import FlagError
from tfruns_py.record.flag_types import Flag
from tfruns_py.record.secrets import mask
from tfruns_py.record.values import Untyped, plain


def find_name(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that `name` spells, give or take case, hyphens and spaces."""

    def loose(text: str) -> str:
        return re.sub(r"[- ]", "_", text.strip().lower())

    fits = [known for known in names if loose(known) == loose(name)]
    return name if name in fits else fits[0] if len(fits) == 1 else None


def parse_arguments(arguments: Sequence[str], declared: Mapping[str, Flag]) -> dict[str, Any]:
    """Read `--name value` and `--name=value`. Words before the first option are the script's."""
    options: list[list[str]] = []
    for word in arguments:
        if word == "--":
            break
        if word.startswith("--"):
            options.append(word[2:].split("=", 1))
        elif options:
            options[-1].append(word)
        elif re.match(r"-[a-zA-Z]|[\w.-]+=", word):
            raise FlagError(f"Cannot read the argument {word!r}. Write flags as --name=value.")

    given: dict[str, Any] = {}
    for option, *words in options:
        name = find_name(option, declared)
        negated = find_name(re.sub(r"^no[-_]", "", option), declared)
        if name:
            given[name] = _value(name, declared[name], words)
        elif negated and declared[negated].kind is bool and not words:
            given[negated] = False
        else:
            given[option] = None  # undeclared, which the caller reports
    return given


def help_text(declared: Mapping[str, Flag]) -> str:
    entries = []
    for name, flag in declared.items():
        option = name.replace("_", "-")
        if flag.choices is not None:
            usage = f"--{option} {{{','.join(map(str, flag.choices))}}}"
        elif flag.kind is bool:
            usage = f"--{option}, --no-{option}"
        else:
            usage = f"--{option} {flag.kind_name.upper()}"
        default = mask(plain(flag.default), at=name)
        entries.append((usage, f"{flag.help or ''} (default: {default!r})".strip()))
    width = max((len(usage) for usage, _ in entries), default=0)
    lines = [f"  {usage:<{width}}  {text}" for usage, text in entries]
    return "\n".join([f"usage: {os.path.basename(sys.argv[0])} [flags]", "", "flags:", *lines])


def _value(name: str, flag: Flag, words: list[str]) -> Any:
    if len(words) == 1:
        return Untyped(words[0])
    if flag.kind in (list, tuple):
        return [Untyped(word) for word in words]
    if flag.kind is bool and not words:
        return True
    raise FlagError(f"Flag {name!r} takes one value, but got {len(words)}: {words}.")
