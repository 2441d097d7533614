"""Finds the line that changed a flag, in the text of the code and configs that a script loaded."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tfruns_py.common import CONFIG_ENDINGS, Untyped
from tfruns_py.tracking.capture.script_text import parse_quietly

#: Code that can set any flag without spelling its name, by how the script holds its flags.
_WHOLESALE = {
    "attribute": re.compile(r"\bsetattr\((?!self)|(__dict__|vars\(\w+\))(\.update\(|\[\w+\] *=)"),
    "variable": re.compile(r"(?<![\w.])(exec|globals)\(|import \*"),
}
#: What has attributes or keys with the names of flags, and is a model or an optimizer.
_NO_SETTINGS = re.compile(r"^self$|group|^p?g$")


class Cause(NamedTuple):
    sentence: str
    #: Whether the new value is worked out from the old, as by `lr *= 4`, so that the old counts.
    is_derived: bool = False
    is_config: bool = False


class _Assignment(NamedTuple):
    file: str
    line: int
    #: As in `args.lr`, and its two parts. A plain variable has no owner.
    target: str
    owner: str
    name: str
    #: What its value is worked out from. `args.*` stands for `args` as a whole.
    inputs: set[str]
    #: Whether it is the first to set a global.
    is_definition: bool


class Sources:
    """The script, and then each file that it loaded."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._texts: dict[str, str] = {}
        for name, file in files.items():
            with contextlib.suppress(OSError):
                self._texts[name] = file.read_text("utf-8", "replace")

    def cause(self, flag: str, held_as: str, value: Any) -> Cause:
        """The likeliest: a line with the very value, or else one that assigns to the flag."""
        own, script = self._assignments_to(flag, held_as), next(iter(self._texts), "")
        definitions = [(a.file, a.line) for a in own if a.is_definition and a.file == script]
        name = re.escape(flag.rpartition(".")[2]).replace("_", "[_-]")
        setting = rf"""(?:^[ \t]*(?:\w+\.)*|["']){name}["']?\]? *[:=] *["']?([^\s"',}}#]+)"""
        for file, line, match in self._find(re.compile(setting, re.MULTILINE)):
            if (file, line) not in definitions and value in (match[1], Untyped(match[1]).guess()):
                sentence = f"It was overwritten by {self._quote(file, line)}"
                return Cause(sentence, is_config=file.endswith(CONFIG_ENDINGS))
        later = [a for a in own if not a.is_definition]
        for change in later:
            # `base = args.lr` carries the old value on, and so does `scale(args)`.
            carriers = {a.target for a in self._assignments if change.target in a.inputs}
            if change.inputs & {change.target, f"{change.owner}.*", *carriers}:
                return Cause(f"It was changed by {self._quote(*change[:2])}", is_derived=True)
        wholesale = [(file, line) for file, line, _ in self._find(_WHOLESALE[held_as])]
        for file, line in [*((a.file, a.line) for a in later), *wholesale]:
            return Cause(f"It was probably overwritten by {self._quote(file, line)}")
        return Cause("The script overwrote it.")

    def prefers_config(self, flag: str) -> bool:
        """Whether an option is only the fallback for a key, as in `config.get("lr", args.lr)`."""
        name = re.escape(flag)
        return any(self._find(re.compile(rf"""\.get\(\s*["']{name}["']\s*,\s*\w+\.{name}\b""")))

    def may_change(self, flag: str, held_as: str) -> bool:
        is_assigned = any(not a.is_definition for a in self._assignments_to(flag, held_as))
        return is_assigned or any(self._find(_WHOLESALE[held_as]))

    def _assignments_to(self, flag: str, held_as: str) -> list[_Assignment]:
        has_owner = held_as == "attribute" or "." in flag
        return [
            a
            for a in self._assignments
            if a.name == flag.rpartition(".")[2] and bool(a.owner) == has_owner
            if not _NO_SETTINGS.search(a.owner)
        ]

    def _find(self, pattern: re.Pattern[str]) -> Iterator[tuple[str, int, re.Match[str]]]:
        """Each match with its file and line, from the file that was loaded last to the first."""
        for file, text in reversed(self._texts.items()):
            for match in pattern.finditer(text):
                yield file, text.count("\n", 0, match.end()) + 1, match

    def _quote(self, file: str, line: int) -> str:
        text = self._texts[file].split("\n")[line - 1]
        return f"{file}, line {line}: `{text.strip()[:100]}`."

    @cached_property
    def _assignments(self) -> list[_Assignment]:
        found: list[_Assignment] = []
        for file, text in self._texts.items():
            with contextlib.suppress(SyntaxError, ValueError):
                found += () if file.endswith(CONFIG_ENDINGS) else _assignments_in(file, text)
        return found


def _assignments_in(file: str, text: str) -> Iterator[_Assignment]:
    tree, defined = parse_quietly(text), set[str]()
    for node in ast.walk(tree):
        if not (isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)) and node.value):
            continue
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        for part in (part for target in targets for part in getattr(target, "elts", [target])):
            target = _dotted(part)
            owner, _, name = target.rpartition(".")
            inputs = {*_inputs(node.value), target if isinstance(node, ast.AugAssign) else ""}
            is_definition = not owner and node in tree.body and name not in defined | inputs
            defined.update([name] if is_definition else [])
            yield _Assignment(file, node.lineno, target, owner, name, inputs, is_definition)


def _dotted(node: Any) -> str:
    """`args.lr`, for that and for `args["lr"]`."""
    if isinstance(node, ast.Subscript):
        return f"{_dotted(node.value)}.{getattr(node.slice, 'value', '?')}"
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return getattr(node, "id", "?")


def _inputs(node: ast.AST, is_whole: bool = True) -> Iterator[str]:
    is_part = isinstance(node, (ast.Attribute, ast.Subscript))
    if is_part or isinstance(node, ast.Name):
        yield from [_dotted(node), *([f"{_dotted(node)}.*"] if is_whole else [])]
    for child in ast.iter_child_nodes(node):
        yield from _inputs(child, not is_part)
