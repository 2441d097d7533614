"""Hands the flags that the launcher asked for to a parser that is not ours."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum, EnumMeta
from pathlib import Path
from typing import Any

from tfruns_py.common import CONFIG_ENDINGS, Untyped, find_name, flatten, is_masked, plain, untaken
from tfruns_py.tracking.flags.conversion import Flag, convert, unknown_flag
from tfruns_py.tracking.flags.declared import with_run_dir
from tfruns_py.tracking.flags.files import MAX_BYTES, profiles_of
from tfruns_py.tracking.recorder import Recorder

_LONGEST_HYPERPARAMETER = 1000
_LOADS_A_CONFIG = re.compile(r"(?i:yaml|toml|tomllib|omegaconf)(\(.*\))?\.\w*load|\bcompose\(")
_BUILDS_FLAGS = re.compile(r"hyperparam|hparams\(|log_param|wandb\.init|OmegaConf\.structured")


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
    run: Recorder,
    spellings: Collection[str],
    name_of: Callable[[str], str] = str,
    groups: Collection[str] | None = None,
) -> dict[str, Any]:
    """The values that were asked for under any of `spellings`, by spelling.

    `name_of` gives the name under which the flag with that spelling is recorded. `groups` are
    the flags whose `Keys` may be asked for, if not all are.
    """
    run.whole.memory.setdefault("offered", set()).update(spellings)
    found: dict[str, Any] = {}
    for name, value in flatten(requested(run), leaves=spellings).items():
        whole, _, key = name.partition(".")
        spelling = find_name(name, spellings)
        group = key and find_name(whole, spellings if groups is None else groups)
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


def take_additions(run: Recorder, names: Iterable[str]) -> dict[str, Any]:
    """The requests that nothing has taken, if each of a config's `names` is asked for as well.

    They are then a run's flags, passed back with keys that its command line had added.
    """
    asked = flatten(requested(run))
    groups = {name[:dot] for name in asked for dot, char in enumerate(name) if char == "."}
    is_whole = len(known := set(names)) > 1 and known <= asked.keys() | groups
    return take(run, untaken(requested(run), run.taken), groups=()) if is_whole else {}


def was_requested(run: Recorder, name: str) -> bool:
    return any(
        f"{name}.".startswith(f"{asked}.") for asked in run.whole.memory.get("requested", ())
    )


def refuse_the_rest(run: Recorder, has_config: bool = False) -> None:
    """Raise for a requested flag that no parser took, unless a later program may take it."""
    for name in untaken(requested(run), run.taken) if run.request.script else ():
        if has_config or not _may_turn_up(run, name):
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
    asked = flatten(plain(requested(run)))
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


def is_recorded_as(value: Any, given: Any) -> bool:
    """Whether `given` is how a run's flags show `value`. 1 is neither 1.0 nor True."""
    return repr(plain(value)) == repr(plain(given))


def through(converter: Callable[[str], Any], given: Any, default: Any = None) -> Any:
    """What the script's converter makes of `given`, unless that is something which it has made.

    A run's flags are converted already. They must not be converted twice when they are passed
    back, and the converter may not even understand them.
    """
    if isinstance(given, Untyped):
        return converter(given.text)
    as_it_is = tuple(given) if (type(default), type(given)) == (tuple, list) else plain(given)
    try:
        value = converter(as_word(given))
    except Exception as error:
        for kind in list(getattr(converter, "__globals__", {}).values()):
            members: Mapping[str, Any] = kind.__members__ if isinstance(kind, EnumMeta) else {}
            for name in (name for name in members if is_recorded_as(members[name], given)):
                with contextlib.suppress(Exception):
                    return converter(name)
        is_refusal = type(error).__name__ in ("ArgumentTypeError", "BadParameter")
        if isinstance(given, str) or (is_refusal and type(given) in (int, float)):
            raise
        return as_it_is
    made = plain(value)
    if isinstance(given, list):
        is_alike = isinstance(made, list) and [*map(as_word, made)] == [*map(as_word, given)]
        return value if is_alike and (type(value), type(default)) != (tuple, list) else as_it_is
    if isinstance(given, (bool, dict)):
        return value if is_recorded_as(value, given) else as_it_is
    if type(made) is not type(given) or is_recorded_as(value, given):
        return value
    with contextlib.suppress(Exception):
        if plain(converter(as_word(made))) == made:  # it only tidies, as `str.lower` does
            return value
    return as_it_is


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


def requested(run: Recorder) -> dict[str, Any]:
    """All that was asked for. flags.yml counts only if one of its profiles was named."""
    if run.is_guest:
        return {}
    request = run.request
    profiles = profiles_of(request.flags_file or {}, request.config) if request.config else []
    return {name: value for part in (*profiles, request.flags) for name, value in part.items()}


def named_in_flags(run: Recorder) -> set[str]:
    """The words of the command line, and the flags' values, any of which may name a file."""
    values = plain(list(run.whole.memory.get("flags", {}).values()))
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    typed = [word.rpartition("=")[2] for word in sys.argv[1:]]
    return {word for word in (*typed, *items) if word and isinstance(word, str)}


def _may_turn_up(run: Recorder, name: str) -> bool:
    """Whether the script may yet load this in a config, or log it as a hyperparameter."""

    def text_of(files: Iterable[Path]) -> str:
        small = (file for file in files if file.is_file() and file.stat().st_size <= MAX_BYTES)
        return "".join(file.read_text("utf-8", "replace") for file in small)

    key = "[_-]".join(map(re.escape, re.split("[_-]", name.rpartition(".")[2])))
    word = re.compile(rf"\b{key}\b", re.IGNORECASE)
    code = text_of(list(run.whole.memory.get("loaded", {}).values()))
    named = [Path(w) for w in named_in_flags(run) if w.lower().endswith(CONFIG_ENDINGS)]
    return bool(
        word.search(text_of(named))
        or (_LOADS_A_CONFIG.search(code) and not any(map(Path.is_file, named)))
        or (_BUILDS_FLAGS.search(code) and word.search(code))
    )
