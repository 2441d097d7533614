"""absl's flags. Its registry also holds every library's, so the script's are told by module."""

from __future__ import annotations

import sys
from typing import Any

from tfruns_py.errors import FlagError
from tfruns_py.record.capture import Arguments, Steps, hook, is_own, takes_flags, watch_attributes
from tfruns_py.record.flags import as_bool, as_choice, as_list, refuse_the_rest, take
from tfruns_py.record.recorder import Recorder


@hook("flags", "absl.flags:FlagValues.validate_all_flags")
def _set(run: Recorder, call: Arguments) -> None:
    """Set the requested flags, after the command line is read and before any is found missing."""
    flags = _own_flags(run, call["self"])
    spellings = {n: flag for flag in flags for n in (flag.short_name, flag.name) if n}
    for spelling, given in take(run, spellings, lambda spelling: spellings[spelling].name).items():
        flag = spellings[spelling]
        flag.value, flag.present, flag.using_default_value = None, 0, False
        if given is None:
            continue
        try:
            flag.parse(_as_typed(flag, given))
        except sys.modules["absl.flags"].Error as error:
            raise FlagError(f"Flag {flag.name!r} cannot be {given!r}: {error}") from None


@hook("flags", "absl.flags:FlagValues.__call__")
def _parse(run: Recorder, call: Arguments) -> Steps:
    yield
    if flags := _own_flags(run, call["self"]):
        if not call["known_only"]:
            refuse_the_rest(run)
        for name, value in run.as_first_run({flag.name: flag.value for flag in flags}).items():
            call["self"][name].value = value
        parsed = {flag.name: flag.value for flag in flags}
        run.note_flags(parsed)
        watch_attributes(run, call["self"], parsed)


def _as_typed(flag: Any, given: Any) -> Any:
    names = getattr(flag.parser, "member_names", ())
    if flag.flag_type().startswith("multi") or isinstance(given, list):
        return [as_choice(item, names) for item in as_list(flag.name, given)]
    return as_bool(flag.name, given) if flag.boolean else as_choice(given, names)


def _own_flags(run: Recorder, registry: Any) -> list[Any]:
    def file_of(module: str) -> str:
        """absl names the main module by its path."""
        loaded = sys.modules.get(module)
        return (getattr(loaded, "__file__", None) or "<built-in>") if loaded else module

    modules = registry.flags_by_module_dict().keys() | registry.key_flags_by_module_dict().keys()
    own = sorted(m for m in modules if is_own(run, file_of(m)) and takes_flags(run))
    return [flag for module in own for flag in registry.get_key_flags_for_module(module)]
