"""`flags()`: settings that a script declares with defaults, and that are set from outside."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfruns_py.common import (
    CONFIG_VARIABLE,
    Request,
    Untyped,
    find_name,
    flatten,
    is_masked,
    mask,
    plain,
)
from tfruns_py.display import in_notebook
from tfruns_py.errors import FlagError, suggestion
from tfruns_py.tracking.flags.conversion import Flag, convert
from tfruns_py.tracking.flags.requested import (
    profiles_of,
    read_project_file,
    unknown_flag,
    with_run_dir,
)
from tfruns_py.tracking.recorder import current, print_without_traceback


class Flags(Mapping[str, Any]):
    """The values that `flags` returns: a read-only mapping whose keys are also attributes.

    A flag that is named like a method of mappings needs brackets: `FLAGS["items"]`.
    """

    _values: dict[str, Any]

    def __init__(self, values: Mapping[str, Any]) -> None:
        vars(self)["_values"] = dict(values)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        values = vars(self).get("_values", {})  # unpickling asks before there are any
        if name not in values:
            raise AttributeError(f"No flag {name!r}. {suggestion(name, values)}")
        return values[name]

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"Flag {name!r} is read-only, so that the run's record stays true.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __dir__(self) -> list[str]:
        return list(self._values)

    def __repr__(self) -> str:
        return f"Flags({self._values!r})"


def flag(
    default: Any,
    *,
    help: str | None = None,
    type: Callable[[Any], Any] | None = None,
    choices: Iterable[Any] | None = None,
) -> Flag:
    """Describe a flag that needs more than a `default`.

    Args:
        help: The flag's text in `--help`.
        type: A function that converts a value, if the default's type will not do.
        choices: The allowed values.

    Example:
        flags(optimizer=flag("adam", choices=["adam", "sgd"]), clip=flag(None, type=float))
    """
    return Flag(default, help, type, None if choices is None else tuple(choices))


def flags(**defaults: Any) -> Flags:
    """Declare the script's flags by their `defaults`, and return their values.

    The defaults are overridden by `flags.yml`, then by the command line, and then by the flags that
    `train` was given. Each value is converted to the type of its default.

    Example:
        FLAGS = flags(lr=1e-3, epochs=10, layers=[64, 32])
        optimizer = Adam(model.parameters(), FLAGS.lr)
    """
    declared = {
        name: default if isinstance(default, Flag) else Flag(default)
        for name, default in flatten(defaults).items()
    }
    arguments = [] if in_notebook() else sys.argv[1:]
    if "--help" in arguments or "-h" in arguments:
        print(help_text(declared))
        sys.exit(0)

    values = {name: declaration.default for name, declaration in declared.items()}
    try:
        for origin, given in _sources(defaults, declared, arguments):
            values.update(_checked(origin, given, declared))
    except FlagError as error:
        print_without_traceback(error)
        raise
    values = {name: with_run_dir(value) for name, value in values.items()}
    if run := current():
        with run.guard("the flags"):
            if program := run.whole.program:  # it takes the run's flags, so it is not a guest
                program.is_guest = False
            values.update(run.as_first_run(values))
            run.note_flags(values)
            run.note("declared", dict.fromkeys(values, True))  # which the script cannot change
            run.note_taken(run.request.flags)
    return _nested(defaults, values)


def _sources(
    defaults: Mapping[str, Any], declared: Mapping[str, Flag], arguments: list[str]
) -> Iterator[tuple[str, Mapping[str, Any]]]:
    run = current()
    request = run.request if run else Request({}, os.environ.get(CONFIG_VARIABLE) or None)
    document = read_project_file() if request.flags_file is None else request.flags_file
    for profile in profiles_of(document, request.config, defaults):
        yield "in flags.yml", profile
    yield "on the command line", parse_arguments(arguments, declared)
    yield "given to the run", request.flags


def _checked(origin: str, given: Mapping[str, Any], declared: Mapping[str, Flag]) -> dict[str, Any]:
    values = {}
    for spelling, value in flatten(given, leaves=declared).items():
        name = find_name(spelling, declared)
        if name is None:
            raise unknown_flag(spelling, origin, declared)
        if name in values:
            raise FlagError(f"Flag {name!r} is set twice {origin}. Keep one of its spellings.")
        if not is_masked(name, value):  # a masked secret counts as not given
            values[name] = convert(name, declared[name], value)
    return values


def _nested(shape: Mapping[str, Any], values: Mapping[str, Any], at: str = "") -> Flags:
    return Flags(
        {
            key: values[at + key] if at + key in values else _nested(part, values, f"{at}{key}.")
            for key, part in zip(map(str, shape), shape.values())
        }
    )


def parse_arguments(arguments: Sequence[str], declared: Mapping[str, Flag]) -> dict[str, Any]:
    """Parse `--name value` and `--name=value`. Words before the first option are ignored."""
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
            given[name] = _typed_value(name, declared[name], words)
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


def _typed_value(name: str, flag: Flag, words: list[str]) -> Any:
    if len(words) == 1:
        return Untyped(words[0])
    if flag.kind in (list, tuple):
        return [Untyped(word) for word in words]
    if flag.kind is bool and not words:
        return True
    raise FlagError(f"Flag {name!r} takes one value, but got {len(words)}: {words}.")
