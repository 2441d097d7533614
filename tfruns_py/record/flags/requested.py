"""Hands the flags that the launcher asked for to a parser that is not ours."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tfruns_py.layout import Untyped, find_name, flatten, mask, plain, untaken
from tfruns_py.record.flags.conversion import Flag, convert, unknown_flag
from tfruns_py.record.flags.declared import with_run_dir
from tfruns_py.record.flags.files import profiles_of
from tfruns_py.record.recorder import Recorder

_LONGEST_HYPERPARAMETER = 1000


def take(run: Recorder, spellings: Collection[str]) -> dict[str, Any]:
    """The values that were asked for under any of `spellings`, by spelling."""
    run.memory.setdefault("offered", set()).update(spellings)
    found = {}
    for name, value in flatten(_requested(run), leaves=spellings).items():
        if spelling := find_name(name, spellings):
            found[spelling] = with_run_dir(value)
            run.note_taken([name])
    return found


def refuse_the_rest(run: Recorder) -> None:
    """Raise for a requested flag that no parser took, unless a later program may take it."""
    for name in untaken(_requested(run), run.taken) if run.request.script else ():
        offered = sorted({n.replace("-", "_") for n in run.memory.get("offered", ())})
        raise unknown_flag(name, "given to the run", offered)


def note_hyperparameters(run: Recorder, values: Mapping[Any, Any]) -> None:
    """Record logged hyperparameters as flags, less huge ones such as whole networks."""
    named = flatten(plain({getattr(key, "name", key): value for key, value in values.items()}))
    short = {name: v for name, v in named.items() if len(repr(v)) <= _LONGEST_HYPERPARAMETER}
    run.note("hyperparameters", mask(short))


def as_word(value: Any) -> str:
    """A value as it would be typed on a command line."""
    if isinstance(value, Untyped):
        return value.text
    if isinstance(value, list):
        return ",".join(map(as_word, value))
    return json.dumps(plain(value)) if isinstance(value, Mapping) else str(value)


def as_list(name: str, value: Any) -> list[Any]:
    """A value as a list, whether it is `[1, 2]`, `1,2` or a lone item."""
    return value if isinstance(value, list) else list(convert(name, Flag([]), value))


def as_bool(name: str, value: Any) -> bool:
    return bool(convert(name, Flag(False), value))


def is_none(value: Any, default: Any) -> bool:
    """Whether a value means None. The word `none` does only where the default is None."""
    return value is None or (default is None and plain(value) is None)


def bare(options: Iterable[str]) -> list[str]:
    return [option.lstrip("-") for option in options]


def _requested(run: Recorder) -> dict[str, Any]:
    """All that was asked for. flags.yml counts only if one of its profiles was named."""
    request = run.request
    profiles = profiles_of(request.flags_file or {}, request.config) if request.config else []
    return {name: value for part in (*profiles, request.flags) for name, value in part.items()}
