"""Finds the options of a command that take a secret under another spelling, as `-k` for a key.

The command is saved before the script starts, so they are found in the text of its parser.
"""

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfruns_py.layout import is_secret
from tfruns_py.record.capture import imported_files

_OPTION = re.compile(r"--?[a-zA-Z][\w-]*")
_MAY_HAVE_ONE = re.compile(rb"""["'][\w-]*(key|pass|pwd|token|secret|credential)s?\w*["']|"-\w\"""")


def secret_options(command: Sequence[str], script: str) -> list[str]:
    typed = {match[0] for word in command[1:] if (match := _OPTION.match(word))}
    if not typed:
        return []
    secret, ordinary = set[str](), set[str]()
    for file in imported_files(script):
        for names in _declarations(file):
            options = {name if name[0] == "-" else f"-{name}" for name in names}
            (secret if any(map(is_secret, names)) else ordinary).update(options)
    typed |= {option[:2] for option in typed if option[1] != "-"}  # which may touch its value
    return sorted(
        option
        for option in typed - (ordinary - secret)
        if option in secret or (option[1] == "-" and any(s.startswith(option) for s in secret))
    )


def _declarations(file: Path) -> Iterator[list[str]]:
    """The spellings of each option, as in `add_argument("-k", "--api-key")` and its kin."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        text = file.read_bytes()
        for node in ast.walk(ast.parse(text)) if _MAY_HAVE_ONE.search(text) else ():
            if isinstance(node, ast.Call):
                named = [k.value for k in node.keywords if k.arg in ("dest", "short_name")]
                words = _words([*node.args, *named])
                if named or any(word[0] == "-" for word in words):
                    yield words
            elif isinstance(node, ast.arguments):  # Typer and tyro name an option by its parameter
                for name, default in zip(node.args[::-1], node.defaults[::-1], strict=False):
                    parts = [*ast.walk(name), *ast.walk(default)]
                    if options := [word for word in _words(parts) if word[0] == "-"]:
                        yield [name.arg, *options]


def _words(nodes: Sequence[ast.AST]) -> list[str]:
    values = (node.value for node in nodes if isinstance(node, ast.Constant))
    return [value for value in values if isinstance(value, str) and re.fullmatch(r"[\w-]+", value)]
