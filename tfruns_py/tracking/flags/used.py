"""Records the flag values that training really used, since scripts change flags after parsing.

We keep a reference to the parsed flags, and read them again at the first point, or at exit.
"""

from __future__ import annotations

import ast
import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import cached_property
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tfruns_py.common import CONFIG_ENDINGS, Untyped, find_name, flatten, mask, mask_message, plain
from tfruns_py.display import notice
from tfruns_py.tracking.flags.requested import was_requested
from tfruns_py.tracking.ownership import is_own, loaded_files, text_of
from tfruns_py.tracking.processes import rank
from tfruns_py.tracking.recorder import Recorder

_DATA = (bool, int, float, str, os.PathLike, Enum, type(None))
_OVERWRITTEN = "The script overwrites it from its code, its config file or its arguments."
_LONGEST = 1000

#: Code that can set any flag without naming it, for flags held as attributes and as variables.
_SETS_ANY_FLAG = {
    "attribute": re.compile(r"\bsetattr\((?!self)|(__dict__|vars\(\w+\))(\.update\(|\[\w+\] *=)"),
    "variable": re.compile(r"(?<![\w.])(exec|globals)\(|import \*"),
}
#: Names of models and optimizer groups, whose attributes or keys are often named like flags.
_NOT_FLAGS = re.compile(r"^self$|group|^p?g$")


class _Watched(NamedTuple):
    read: Callable[[], Mapping[str, Any]]
    #: The values as they were parsed, by dotted name.
    parsed: dict[str, Any]
    #: The object that holds the flags, or None if they are variables.
    holder: object
    #: Whether they come from a config file. A parser's flag of the same name wins over those.
    is_config: bool

    @property
    def held_as(self) -> str:
        return "variable" if self.holder is None else "attribute"


class _Opaque(NamedTuple):
    """An object that has taken a flag's place, as in `args.device = torch.device(...)`."""

    value: Any


def watch(
    run: Recorder,
    read: Callable[[], Mapping[str, Any]],
    parsed: Mapping[str, Any],
    holder: object = None,
    is_config: bool = False,
) -> None:
    """Read these flags again at the first point. `read` gives their current values."""
    watched = run.memory.setdefault("watched", [])
    if not watched:
        run.at_first_point(_settle)
    watched.append(_Watched(read, flatten(plain(parsed)), holder, is_config))
    run.note("standing", dict.fromkeys(watched[-1].parsed, watched[-1].held_as))


def watch_attributes(run: Recorder, settings: Any, parsed: Mapping[str, Any]) -> None:
    names = list(parsed)

    def read() -> dict[str, Any]:
        return {name: getattr(settings, name) for name in names if hasattr(settings, name)}

    watch(run, read, parsed, settings)


def watch_parameters(run: Recorder, function: Any, parsed: Mapping[str, Any]) -> None:
    """Watch the flags that `function` is about to be called with."""
    import dis
    import inspect

    code, given = inspect.unwrap(function).__code__, dict(parsed)
    frames: list[FrameType] = []
    stores = (i.argval for i in dis.get_instructions(code) if i.opname.startswith("STORE_"))
    rebound = given.keys() & {n for s in stores for n in (s if isinstance(s, tuple) else [s])}
    if rebound:  # only then, since holding the frame keeps its variables alive
        on_entry(code, frames.append)

    def read() -> dict[str, Any]:
        now = variables_of(frames.pop()) if frames else {}
        given.update({name: now[name] for name in rebound if name in now})
        return given

    watch(run, read, parsed)


def watch_call(run: Recorder, function: Any) -> None:
    """Record and watch the arguments of the next call of `function`."""
    import inspect

    def begin(frame: FrameType) -> None:
        parsed = {name: frame.f_locals[name] for name in inspect.signature(function).parameters}
        run.note_flags(parsed)
        frames = [frame]  # released after reading, since it keeps its variables alive
        watch(run, lambda: variables_of(frames.pop()) if frames else {}, parsed)

    on_entry(inspect.unwrap(function).__code__, run.guard("the flags")(begin))


def watch_again(inner: Recorder) -> None:
    """Watch the script's flags in an inner run, which may give them values of its own."""
    inner.whole.first_point()
    for each in inner.whole.memory.get("settled", ()):
        watch(inner, each.read, each.parsed, each.holder, each.is_config)


def _settle(run: Recorder) -> None:
    """Record the flags that have changed since parsing, and warn about the requested ones."""
    watched: list[_Watched] = sorted(run.memory.pop("watched"), key=lambda w: not w.is_config)
    parsed = {name: value for each in watched for name, value in each.parsed.items()}
    own = {n: v for each in watched for n, v in _differences(each.read(), each.parsed).items()}
    copied, abandoned = _in_copies(run, watched, parsed)
    sources = Sources(loaded_files(run))
    standing, used, overwritten = dict.fromkeys(parsed, "settled"), {}, {}
    for name, value in _config_conflicts(watched, parsed, {*own, *copied}).items():
        if parsed[name] is None or sources.prefers_config(name):
            own[name] = value
        elif not (was_requested(run, name) or _was_typed(name, parsed[name])):
            standing[name] = "unknown"
    changed = {n: v for n, v in {**copied, **own}.items() if not _is_same(v, parsed[n])}
    held_as = {name: each.held_as for each in watched for name in each.parsed}
    for name, value in changed.items():
        origin = sources.file_with(name, held_as[name], value)
        if not (name in own or name in abandoned or origin.endswith(CONFIG_ENDINGS)):
            continue  # a copy for some other purpose, such as a second model
        is_derived = not origin and sources.derives(name, held_as[name])
        if isinstance(value, _Opaque) and is_derived:
            continue  # `args.model = build(args.model)`
        if isinstance(value, (_Opaque, dict)):  # a mapping's keys take its place
            standing[name] = "unknown"
        if not isinstance(value, _Opaque):
            used[name] = value
        message = _change_message(name, parsed[name], value)
        is_requested = was_requested(run, name)
        if is_requested and not is_derived:
            message = overwritten[name] = f"{message} {_OVERWRITTEN}"
        if not rank() and (is_requested or _was_typed(name, parsed[name])):
            notice(message)
    if changed:
        run.note("used", used)
        run.note("overwritten", overwritten)
    run.note("standing", standing)
    run.memory.setdefault("settled", []).extend(
        each._replace(parsed={n: used.get(n, v) for n, v in each.parsed.items()})
        for each in watched
    )


def _config_conflicts(
    watched: list[_Watched], parsed: Mapping[str, Any], changed: set[str]
) -> dict[str, Any]:
    """The config's value for each unchanged flag to which a parser gave a different value."""
    options = {name for each in watched if not each.is_config for name in each.parsed} - changed
    configs = {n: v for each in watched if each.is_config for n, v in each.parsed.items()}
    return {n: v for n, v in configs.items() if n in options and not _is_same(v, parsed[n])}


def _differences(now: Mapping[str, Any], parsed: Mapping[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in _leaves(now, parsed) if not _is_same(v, parsed[name])}


def _leaves(now: Any, names: Mapping[str, Any], at: str = "") -> Iterator[tuple[str, Any]]:
    """The value that each of the dotted `names` has now."""
    for key, value in list(_fields(now).items()):
        name = f"{at}{key}"
        if name in names:
            yield name, plain(value) if _is_data(value) else _Opaque(value)
        elif any(other.startswith(f"{name}.") for other in names):
            yield from _leaves(value, names, f"{name}.")


def _in_copies(
    run: Recorder, watched: list[_Watched], parsed: Mapping[str, Any]
) -> tuple[dict[str, Any], set[str]]:
    """Find changed flags in copies of all flags, such as `{**vars(args), **config}`.

    Returns the changes, and the names of the flags whose original object the script has dropped.
    """
    held = [each for each in watched if each.holder is not None]
    visible = {id(value): value for value in _visible_values(run)} if held else {}
    originals = [{id(each.holder), id(getattr(each.holder, "__dict__", each))} for each in held]
    others = [_fields(v) for key, v in visible.items() if not any(key in o for o in originals)]
    changes, abandoned = {}, set[str]()
    for each, original in zip(held, originals):
        keys = {name.partition(".")[0] for name in each.parsed}
        copies = [fields for fields in others if len(keys) > 1 and all(k in fields for k in keys)]
        baseline = {name: parsed[name] for name in each.parsed}
        changes.update({n: v for copy in copies for n, v in _differences(copy, baseline).items()})
        is_abandoned = original.isdisjoint(visible) and len(copies) == 1
        abandoned = abandoned | {*baseline} if is_abandoned else abandoned - {*baseline}
    return changes, abandoned


def _fields(value: Any) -> Mapping[Any, Any]:
    """The fields of a dict, a namespace or a dataclass, read without running any of its code."""
    kind = type(value)
    if issubclass(kind, dict):
        return value if kind is dict else dict(dict.items(value))
    is_settings = hasattr(kind, "__dataclass_fields__") or kind.__name__.endswith("Namespace")
    return getattr(value, "__dict__", {}) if is_settings else {}


def _is_data(value: Any) -> bool:
    if isinstance(value, (list, tuple, set, dict)):
        items = value.values() if isinstance(value, dict) else value
        return len(value) <= _LONGEST and all(map(_is_data, items))
    return isinstance(value, _DATA) or getattr(value, "shape", None) == ()


def _is_same(now: Any, parsed: Any) -> bool:
    if isinstance(now, _Opaque):
        is_loaded_data = hasattr(now.value, "shape") and not isinstance(parsed, list)
        return not is_loaded_data and _is_same(plain(now.value), parsed)
    if isinstance(now, str) and isinstance(parsed, float):  # YAML's `1e-3`
        return bool(Untyped(now).guess() == parsed)
    return bool(now == parsed or repr(now) == repr(parsed))  # `repr` makes NaN equal to NaN


def _was_typed(name: str, value: Any) -> bool:
    """Whether the command line has this option, with this value."""
    words = [part for word in sys.argv[1:] for part in word.split("=", 1)]

    def fits(text: str) -> bool:
        if isinstance(value, bool):
            return text.lower() != str(not value).lower()
        return isinstance(value, list) or value in (text, Untyped(text).guess())

    return any(
        find_name(option.lstrip("-"), [name]) and fits(text)
        for option, text in zip(words, [*words[1:], ""])
    )


def _change_message(name: str, asked: Any, used: Any) -> str:
    is_opaque = isinstance(used, _Opaque)
    now = f"a {type(used.value).__name__}" if is_opaque else repr(mask(used, at=name))
    before = repr(mask(asked, at=name))
    return mask_message(f"Flag {name!r} was set to {before}, but training uses {now}.")


# Inspecting the script's frames and variables, without changing them


def on_entry(code: CodeType, task: Callable[[FrameType], None]) -> None:
    """Do `task` when `code` next starts to run. A debugger's trace function keeps working."""
    before: Any = sys.gettrace()

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code is code:
            sys.settrace(before)
            task(frame)
        return before and before(frame, event, argument)

    sys.settrace(trace)


def variables_of(frame: FrameType) -> dict[str, Any]:
    if frame.f_code.co_name == "<module>" or sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    # Before 3.13, `f_locals` refreshes the dict that the script may hold from `locals()`.
    if "locals" in frame.f_code.co_names:
        return {}
    snapshot = frame.f_locals
    variables = dict(snapshot)
    snapshot.clear()  # or it would keep the first batch's tensors alive
    return variables


def _visible_values(run: Recorder) -> list[Any]:
    """The values of the script's globals, and of the variables in its running functions."""
    values = list(vars(sys.modules["__main__"]).values())
    frame: FrameType | None = sys._getframe()
    while frame:
        if is_own(run, frame.f_code.co_filename):
            values += variables_of(frame).values()
        frame = frame.f_back
    return values


# Reading the source, to tell whether a new value replaces a flag or is derived from it


class _Assignment(NamedTuple):
    #: As in `args.lr`, or `lr` for a plain variable.
    target: str
    #: The names that its value is computed from. `args.*` stands for `args` as a whole.
    inputs: set[str]
    #: Whether it is the first assignment to a global variable.
    is_definition: bool


class Sources:
    """The text of the script and of each file that it loaded, read on first use.

    `held_as` says whether the script holds a flag as an `attribute` or as a `variable`.
    """

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = files

    def file_with(self, flag: str, held_as: str, value: Any) -> str:
        """The last file that sets the flag to this literal value, other than as its default."""
        name = re.escape(flag.rpartition(".")[2]).replace("_", "[_-]")
        setting = rf"""(?m)(?:^[ \t]*(?:\w+\.)*|["']){name}["']?\]? *[:=] *["']?([^\s"',}}#]+)"""
        for number, (file, text) in reversed(list(enumerate(self._texts.items()))):
            if number == 0 and held_as == "variable":
                text = re.sub(rf"(?m)^{name}\b", "", text, count=1)
            if any(value in (word, Untyped(word).guess()) for word in re.findall(setting, text)):
                return file
        return ""

    def derives(self, flag: str, held_as: str) -> bool:
        """Whether the code computes the flag from its old value, as `lr *= 4` does."""
        for change in self._changes(flag, held_as):
            # `base = args.lr` carries the old value on, and so does `scale(args)`.
            carriers = {a.target for a in self._assignments if change.target in a.inputs}
            if change.inputs & {change.target, f"{change.target.rpartition('.')[0]}.*", *carriers}:
                return True
        return False

    def prefers_config(self, flag: str) -> bool:
        """Whether an option is only the fallback for a key, as in `config.get("lr", args.lr)`."""
        name = re.escape(flag)
        fallback = re.compile(rf"""\.get\(\s*["']{name}["']\s*,\s*\w+\.{name}\b""")
        return any(map(fallback.search, self._texts.values()))

    def may_change(self, flag: str, held_as: str) -> bool:
        is_assigned = any(self._changes(flag, held_as))
        return is_assigned or any(map(_SETS_ANY_FLAG[held_as].search, self._texts.values()))

    def _changes(self, flag: str, held_as: str) -> Iterator[_Assignment]:
        has_owner = held_as == "attribute" or "." in flag
        for each in self._assignments:
            owner, _, name = each.target.rpartition(".")
            is_the_flag = name == flag.rpartition(".")[2] and bool(owner) == has_owner
            if is_the_flag and not (each.is_definition or _NOT_FLAGS.search(owner)):
                yield each

    @cached_property
    def _texts(self) -> dict[str, str]:
        return {name: text_of(file) for name, file in self._files.items()}

    @cached_property
    def _assignments(self) -> list[_Assignment]:
        found: list[_Assignment] = []
        for file, text in self._texts.items():
            with contextlib.suppress(SyntaxError, ValueError):
                found += () if file.endswith(CONFIG_ENDINGS) else _assignments_in(text)
        return found


def _assignments_in(text: str) -> Iterator[_Assignment]:
    tree, defined = parse_quietly(text), set[str]()
    for node in ast.walk(tree):
        if not (isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)) and node.value):
            continue
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        for target in (_dotted(item) for t in targets for item in getattr(t, "elts", [t])):
            inputs = {*_inputs(node.value), target if isinstance(node, ast.AugAssign) else ""}
            is_global = "." not in target and node in tree.body
            is_definition = is_global and target not in defined | inputs
            defined.update([target] if is_definition else [])
            yield _Assignment(target, inputs, is_definition)


def _dotted(node: Any) -> str:
    """An expression's dotted name: `args.lr` for both `args.lr` and `args["lr"]`."""
    if isinstance(node, ast.Subscript):
        return f"{_dotted(node.value)}.{getattr(node.slice, 'value', '?')}"
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return getattr(node, "id", "?")


def _inputs(node: ast.AST, is_whole: bool = True) -> Iterator[str]:
    is_member = isinstance(node, (ast.Attribute, ast.Subscript))
    if is_member or isinstance(node, ast.Name):
        yield from [_dotted(node), *([f"{_dotted(node)}.*"] if is_whole else [])]
    for child in ast.iter_child_nodes(node):
        yield from _inputs(child, not is_member)


def parse_quietly(text: str | bytes) -> ast.Module:
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python shows the syntax warnings when it runs the file
        return ast.parse(text)
