"""Hands the flags that the launcher asked for to a parser that is not ours."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum
from typing import Any

from tfruns_py.layout import Untyped, find_name, flatten, is_masked, plain, untaken
from tfruns_py.record.flags.conversion import Flag, convert, unknown_flag
from tfruns_py.record.flags.declared import with_run_dir
from tfruns_py.record.flags.files import profiles_of
from tfruns_py.record.recorder import Recorder

_LONGEST_HYPERPARAMETER = 1000
_LOGS_HYPERPARAMETERS = re.compile(r"save_hyperparameters|log_hyperparams|add_hparams|hp\.hparams")


class Keys(dict[str, Any]):
    """Some keys of a flag that is a mapping, asked for one by one as `extra.a`."""

    def set_in(self, mapping: Any) -> dict[str, Any]:
        merged = plain(mapping) if isinstance(mapping, Mapping) else {}
        for name, value in self.items():
            *parents, key = name.split(".")
            functools.reduce(lambda at, p: at.setdefault(p, {}), parents, merged)[key] = plain(
                value
            )
        return dict(merged)


def take(
    run: Recorder, spellings: Collection[str], name_of: Callable[[str], str] = str
) -> dict[str, Any]:
    """The values that were asked for under any of `spellings`, by spelling.

    `name_of` gives the name under which the flag with that spelling is recorded.
    """
    run.whole.memory.setdefault("offered", set()).update(spellings)
    found: dict[str, Any] = {}
    for name, value in flatten(_requested(run), leaves=spellings).items():
        whole, _, key = name.partition(".")
        spelling, group = find_name(name, spellings), key and find_name(whole, spellings)
        if is_masked(name, value):
            pass  # a run's flags were passed back, and the script has to find the secret itself
        elif spelling:
            found[spelling] = with_run_dir(value)
        elif group and isinstance(found.setdefault(group, Keys()), Keys):
            found[group].setdefault(key, with_run_dir(value))
        if spelling or group:
            run.note_taken([name])
    run.whole.memory.setdefault("requested", set()).update(map(name_of, found))
    return found


def was_requested(run: Recorder, name: str) -> bool:
    return any(
        f"{name}.".startswith(f"{asked}.") for asked in run.whole.memory.get("requested", ())
    )


def refuse_the_rest(run: Recorder) -> None:
    """Raise for a requested flag that no parser took, unless a later program may take it."""
    for name in untaken(_requested(run), run.taken) if run.request.script else ():
        if not _may_be_logged(run, name):
            offered = sorted({n.replace("-", "_") for n in run.whole.memory.get("offered", ())})
            raise unknown_flag(name, "given to the run", offered)


def note_hyperparameters(run: Recorder, values: Mapping[Any, Any]) -> None:
    """Record logged hyperparameters as flags, less huge ones such as whole networks."""
    named = flatten(plain({getattr(key, "name", key): value for key, value in values.items()}))
    short = {name: v for name, v in named.items() if len(repr(v)) <= _LONGEST_HYPERPARAMETER}
    known = run.memory.get("hyperparameters_as_flags", {})  # LightningCLI's `model.lr` is `lr`
    run.note("hyperparameters", {n: v for n, v in short.items() if (n, v) not in known.items()})
    take_unchanged(run, short)


def take_unchanged(run: Recorder, values: Mapping[str, Any]) -> None:
    """Take the requests for flags that cannot be set, if they ask for what the flag is anyway."""
    asked = flatten(plain(_requested(run)))
    run.note_taken(n for n, v in flatten(plain(values)).items() if n in asked and asked[n] == v)


def put(tree: Any, name: str, value: Any) -> None:
    """Set a value in nested dicts, by its dotted name."""
    for key in tree:
        if name.startswith(f"{key}.") and isinstance(tree[key], dict):
            return put(tree[key], name[len(f"{key}.") :], value)
    tree[next((key for key in tree if str(key) == name), name)] = value
    return None


def as_choice(value: Any, names: Collection[str]) -> str:
    """A value as a word. An enum's member is recorded by value, but may be typed by name."""
    word, kinds = as_word(value), [Enum] if names else []
    for kind in kinds if word not in names else ():
        kinds += type.__subclasses__(kind)
        members = kind.__members__
        for name in members if {*map(str.lower, members)} <= {*map(str.lower, names)} else ():
            if as_word(plain(members[name])) == word:
                return name
    return word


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


def _may_be_logged(run: Recorder, name: str) -> bool:
    """Whether the script may log this as a hyperparameter, which a run's own flags then have."""
    text = "".join(
        file.read_text("utf-8", "replace")
        for file in run.whole.memory.get("loaded", {}).values()
        if file.is_file()
    )
    word = re.escape(name.rpartition(".")[2])
    return bool(_LOGS_HYPERPARAMETERS.search(text) and re.search(rf"\b{word}\b", text))
