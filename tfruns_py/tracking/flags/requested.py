"""The flags that were requested, by `train(flags=)` or in a file, and how a parser takes them.

A parser's adapter calls `take` with the names that it knows, sets the values that come back, and
then calls `refuse_the_rest`.
"""

from __future__ import annotations

import itertools
import json
import re
import sys
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from pathlib import Path
from typing import Any

from tfruns_py.common import (
    CONFIG_ENDINGS,
    MAX_NESTING,
    RUN_DIR_PLACEHOLDER,
    Untyped,
    find_name,
    flatten,
    is_masked,
    plain,
    untaken,
)
from tfruns_py.errors import FlagError, TfrunsError, suggestion
from tfruns_py.tracking.flags.conversion import Keys
from tfruns_py.tracking.log import run_dir
from tfruns_py.tracking.ownership import loaded_code, loaded_files, text_of
from tfruns_py.tracking.recorder import Recorder

_LONGEST_HYPERPARAMETER = 1000
_LOADS_A_CONFIG = re.compile(r"(?i:yaml|toml|tomllib|omegaconf)(\(.*\))?\.\w*load|\bcompose\(")
_BUILDS_FLAGS = re.compile(r"hyperparam|hparams\(|log_param|wandb\.init|OmegaConf\.structured")

MAX_BYTES = 256 * 1024
_MOST_VALUES = 100_000


def take(
    run: Recorder,
    spellings: Collection[str],
    name_of: Callable[[str], str] = str,
    groups: Collection[str] | None = None,
) -> dict[str, Any]:
    """Return the requested values for these flag `spellings`, and note them as taken.

    `name_of` maps a spelling to the name under which its flag is recorded. `groups` are the flags
    whose single keys may be requested, as `Keys`. By default that is all of them.
    """
    run.whole.memory.setdefault("offered", set()).update(spellings)
    found: dict[str, Any] = {}
    for name, value in flatten(requested(run), leaves=spellings).items():
        whole, _, key = name.partition(".")
        spelling = find_name(name, spellings)
        group = key and find_name(whole, spellings if groups is None else groups)
        if is_masked(name, value):
            pass  # a masked secret counts as not given
        elif spelling:
            found[spelling] = with_run_dir(value)
        elif group and isinstance(found.setdefault(group, Keys()), Keys):
            found[group].setdefault(key, with_run_dir(value))
        if spelling or group:
            run.note_taken([name])
    run.whole.memory.setdefault("requested", set()).update(map(name_of, found))
    return found


def take_additions(run: Recorder, names: Iterable[str]) -> dict[str, Any]:
    """Take the remaining requests as new config keys, if all the config's `names` are requested.

    The requests are then an earlier run's flags, including keys that its command line added.
    """
    asked = flatten(requested(run))
    groups = {name[:dot] for name in asked for dot, char in enumerate(name) if char == "."}
    is_whole = len(known := set(names)) > 1 and known <= asked.keys() | groups
    return take(run, untaken(requested(run), run.taken), groups=()) if is_whole else {}


def was_requested(run: Recorder, name: str) -> bool:
    names = run.whole.memory.get("requested", ())
    return any(f"{name}.".startswith(f"{asked}.") for asked in names)


def refuse_the_rest(run: Recorder, has_config: bool = False) -> None:
    """Raise for a requested flag that no parser took, unless a later program may take it."""
    for name in untaken(requested(run), run.taken) if run.request.script else ():
        if has_config or not _may_turn_up(run, name):
            offered = sorted({n.replace("-", "_") for n in run.whole.memory.get("offered", ())})
            raise unknown_flag(name, "given to the run", offered)


def note_hyperparameters(run: Recorder, values: Mapping[Any, Any]) -> None:
    """Record logged hyperparameters as flags, except huge ones such as whole networks."""
    if not (values and run.captures("flags")):
        return
    named = flatten(plain({getattr(key, "name", key): value for key, value in values.items()}))
    short = {name: v for name, v in named.items() if len(repr(v)) <= _LONGEST_HYPERPARAMETER}
    known = run.memory.get("hyperparameters_as_flags", {})  # LightningCLI's `model.lr` is `lr`
    run.note("hyperparameters", {n: v for n, v in short.items() if (n, v) not in known.items()})
    take_unchanged(run, short)


def take_unchanged(run: Recorder, values: Mapping[str, Any]) -> None:
    """Note a request as taken if its flag cannot be set, but already has the requested value."""
    asked = flatten(plain(requested(run)))
    run.note_taken(n for n, v in flatten(plain(values)).items() if n in asked and asked[n] == v)


def requested(run: Recorder) -> dict[str, Any]:
    """All requested values. flags.yml counts only if one of its profiles was named."""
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
    """Whether the script may still load this flag from a config, or log it as a hyperparameter."""
    key = "[_-]".join(map(re.escape, re.split("[_-]", name.rpartition(".")[2])))
    word = re.compile(rf"\b{key}\b", re.IGNORECASE)
    code, texts = loaded_code(run), map(text_of, loaded_files(run).values())
    named = [Path(w) for w in named_in_flags(run) if w.lower().endswith(CONFIG_ENDINGS)]
    return bool(
        any(word.search(text_of(file, MAX_BYTES)) for file in named)
        or (_LOADS_A_CONFIG.search(code) and not any(map(Path.is_file, named)))
        or (_BUILDS_FLAGS.search(code) and any(map(word.search, texts)))
    )


def with_run_dir(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(with_run_dir, value))
    if isinstance(value, Untyped):
        return Untyped(with_run_dir(value.text))
    if isinstance(value, (str, Path)) and RUN_DIR_PLACEHOLDER in str(value):
        return type(value)(str(value).replace(RUN_DIR_PLACEHOLDER, str(run_dir())))
    return value


def unknown_flag(name: str, origin: str, known: Iterable[str]) -> FlagError:
    """The error for a mistyped name. It is marked as a mistake, which stops a sweep."""
    error = FlagError(f"Unknown flag {name!r} {origin}. {suggestion(name, known)}")
    vars(error)["is_mistake"] = True
    return error


# Flags in YAML and JSON files, and the profiles of flags.yml


def read_project_file() -> dict[str, Any]:
    """Read the working directory's flags.yml. The result is empty if there is none."""
    found = [path for path in (Path("flags.yml"), Path("flags.yaml")) if path.is_file()]
    if len(found) > 1:
        raise FlagError("There is both a flags.yml and a flags.yaml. Keep one of them.")
    return read_flags_file(found[0]) if found else {}


def read_flags_file(path: Path) -> dict[str, Any]:
    if not isinstance(tree := read_document(path), dict):
        raise FlagError(
            f"Cannot read flags from {path}: it must hold a 'name: value' pair for each flag"
        )
    return tree


def read_document(path: Path) -> Any:
    try:
        content = read_small_file(path)
        if path.suffix.lower() == ".json":
            return plain(json.loads(content, object_pairs_hook=_without_repeats))
        return _parse_yaml(content)
    except (OSError, ValueError, RecursionError, TfrunsError) as error:
        raise FlagError(f"Cannot read flags from {path}: {error}") from None


def read_small_file(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES // 1024} KB")
    return content


def profiles_of(
    document: Mapping[str, Any], config: str | None, declared: Container[str] = ()
) -> list[Mapping[str, Any]]:
    """The parts of flags.yml that apply, in rising priority.

    As in R, a file that has only mappings holds profiles. `default` always applies, and a profile
    can build on others with `inherits`. A mapping named like a declared flag is not a profile.
    """
    profiles = {
        name: value if isinstance(value, dict) else {}
        for name, value in document.items()
        if name not in declared and (isinstance(value, dict) or plain(value) is None)
    }
    if len(profiles) < len(document) or not profiles:
        if config not in (None, "default"):
            raise FlagError(f"No profile {config!r}: there is no flags.yml with profiles here.")
        return [document]

    def lineage(name: str, heirs: tuple[str, ...]) -> None:
        if name not in profiles:
            raise FlagError(f"No profile {name!r} in flags.yml. {suggestion(name, profiles)}")
        if name in heirs or len(heirs) > MAX_NESTING:
            raise FlagError(f"Profile {name!r} in flags.yml inherits in a circle, or too deeply.")
        if name not in applied:
            parents = profiles[name].get("inherits", [])
            for parent in parents if isinstance(parents, list) else [parents]:
                lineage(str(getattr(parent, "text", parent)), (*heirs, name))
            applied[name] = {key: v for key, v in profiles[name].items() if key != "inherits"}

    applied: dict[str, Mapping[str, Any]] = {}
    for name in profiles:
        if name.lower() == "default":
            lineage(name, ())
    if config not in (None, "default"):
        lineage(str(config), ())
    return list(applied.values())


def _parse_yaml(content: bytes) -> Any:
    """Parse YAML, leaving unquoted values `Untyped`. YAML would make `1e-3` text and `no` False."""
    import yaml

    counter = itertools.count()

    def build(node: Any, depth: int) -> Any:
        if depth > MAX_NESTING or next(counter) > _MOST_VALUES:  # aliases can multiply a small file
            raise ValueError(f"it is over {MAX_NESTING} deep or has over {_MOST_VALUES:,} values")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else Untyped(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [build(item, depth + 1) for item in node.value]
        own = _without_repeats((str(k.value), build(v, depth + 1)) for k, v in node.value)
        merged = own.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            own = {**base, **own}
        return own

    try:
        root = yaml.compose(content, yaml.SafeLoader)
        return {} if root is None else build(root, 0)
    except (yaml.YAMLError, TypeError) as error:
        message = str(error).replace('in "<byte string>",', "at")
        raise ValueError(" ".join(message.split())) from None


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"{name!r} is set twice")
        found[name] = value
    return found
