"""absl's flags. Its registry also holds libraries' flags, so the script's are picked by module.

An ml_collections config is one flag to absl. We record its file, and each field as a flag.
"""

from __future__ import annotations

import sys
from enum import Enum
from typing import Any

from tfruns_py.common import Untyped, flatten, plain
from tfruns_py.errors import FlagError
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.flags.conversion import (
    Flag,
    as_bool,
    as_choice,
    as_list,
    as_word,
    convert,
    is_recorded_as,
)
from tfruns_py.tracking.flags.requested import refuse_the_rest, requested, take
from tfruns_py.tracking.flags.used import watch, watch_attributes
from tfruns_py.tracking.ownership import has_flags
from tfruns_py.tracking.recorder import Recorder


@hook("flags", "absl.flags:FlagValues.validate_all_flags")
def _set(run: Recorder, call: Arguments) -> None:
    """Set the requested flags after the command line is parsed, but before they are validated."""
    flags, _ = _own_flags(run, call["self"])
    spellings = {n: flag for flag in flags for n in (flag.short_name, flag.name) if n}
    for spelling, given in take(run, spellings, lambda spelling: spellings[spelling].name).items():
        flag = spellings[spelling]
        if is_recorded_as(flag.value, given) and not isinstance(given, Untyped):
            continue
        flag.value, flag.present, flag.using_default_value = None, 0, False
        if given is None:
            continue
        try:
            flag.parse(_as_typed(flag, given))
        except sys.modules["absl.flags"].Error as error:
            raise FlagError(f"Flag {flag.name!r} cannot be {given!r}: {error}") from None


@hook("flags", "absl.flags:FlagValues.__call__")
def _parse(run: Recorder, call: Arguments) -> Steps:
    for flag in _own_flags(run, call["self"])[1]:
        if (file := flatten(requested(run)).get(flag.name)) is not None:
            call["argv"] = _with_file(list(call["argv"]), f"--{flag.name}", as_word(file))
            run.note_taken([flag.name])
    yield
    flags, configs = _own_flags(run, call["self"])
    for flag in configs:
        _set_config(run, flag)
    if (flags or configs) and not call["known_only"]:
        refuse_the_rest(run)
    if flags:
        for name, value in run.as_first_run({flag.name: flag.value for flag in flags}).items():
            call["self"][name].value = value
        parsed = {flag.name: flag.value for flag in flags}
        run.note_flags(parsed)
        watch_attributes(run, call["self"], parsed)


def _with_file(words: list[str], option: str, file: str) -> list[str]:
    """Set the config option where it was typed, since the options for its fields must follow."""
    at = next((i for i, word in enumerate(words) if word.partition("=")[0] == option), None)
    end = 1 if at is None else at + 1 + (words[at] == option)
    return [*words[: at or 1], f"{option}={file}", *words[end:]]


def _set_config(run: Recorder, flag: Any) -> None:
    name, config = flag.name, flag.value
    paths = sys.modules["ml_collections.config_flags.config_flags"]

    def fields() -> dict[str, Any]:
        return flatten(plain({name: config})) if config is not None else {}

    before = fields()
    saved = {} if name in run.taken else run.as_first_run(before)
    for field, given in {**saved, **take(run, before)}.items():
        if plain(given) != before[field]:  # so a field that refers to another stays linked
            path = field.removeprefix(f"{name}.")
            try:
                paths.SetValue(path, config, _converted(field, paths.GetValue(path, config), given))
            except TypeError as error:
                raise FlagError(f"Flag {field!r} cannot be {given!r}: {error}") from None
    if config is not None and isinstance(flag.config_filename, str):
        run.note_flags({name: flag.config_filename})
    run.note_flags(fields())
    watch(run, fields, fields(), config)


def _converted(name: str, now: Any, given: Any) -> Any:
    if isinstance(now, Enum):
        members = type(now).__members__
        return members[convert(name, Flag("", choices=tuple(members)), as_choice(given, members))]
    return None if given is None else convert(name, Flag(now), given)


def _as_typed(flag: Any, given: Any) -> Any:
    names = getattr(flag.parser, "member_names", ())
    if flag.flag_type().startswith("multi") or isinstance(given, list):
        return [as_choice(item, names) for item in as_list(flag.name, given)]
    return as_bool(flag.name, given) if flag.boolean else as_choice(given, names)


def _own_flags(run: Recorder, registry: Any) -> tuple[list[Any], list[Any]]:
    """The script's plain flags, and its ml_collections config flags."""

    def file_of(module: str) -> str:
        """absl names the main module by its path."""
        loaded = sys.modules.get(module)
        return (getattr(loaded, "__file__", None) or "<built-in>") if loaded else module

    modules = registry.flags_by_module_dict().keys() | registry.key_flags_by_module_dict().keys()
    own = sorted(m for m in modules if has_flags(run, file_of(m)))
    flags = [flag for module in own for flag in registry.get_key_flags_for_module(module)]
    configs = [flag for flag in flags if hasattr(type(flag), "config_filename")]
    fields = tuple(f"{config.name}." for config in configs)
    return [flag for flag in flags if not f"{flag.name}.".startswith(fields)], configs
