"""Finds a command's secrets that have no telling name: after `-k`, or as positional arguments.

The command is saved before the script starts, so this reads the source of the script's parser.
"""

import ast
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from tfruns_py.common import is_secret
from tfruns_py.tracking.capture import imported_files

_OPTION = re.compile(r"--?[a-zA-Z][\w-]*")
_MAY_HAVE_KEY = re.compile(rb"""["'][\w-]*(key|pass|pwd|token|secret|credential)s?\w*["']|"-\w\"""")
_MAY_TAKE_ARGUMENTS = re.compile(rb"argument\(|argv\[|(import|from) +(fire|typer|tyro)\b")
#: These make a command line of a function's parameters: `fire.Fire`, `typer.run` and `tyro.cli`.
_CLI_FUNCTIONS = ("Fire", "run", "cli")
_ASSIGNS = re.compile(r"(\w+) = (?:(?:sys\.)?argv\[(\d)\]$|\w+\.add_parser\('([\w-]+)')")
_SWITCH = re.compile(r"'(store_true|store_false|store_const|count)'|BooleanOptionalAction|is_flag")


def secret_options(command: Sequence[str], script: str) -> list[str]:
    """The options that take a secret, and the indexes of the secret positional arguments."""
    typed = {match[0] for word in command[1:] if (match := _OPTION.match(word))}
    arguments = list(secret_arguments(command, script, Path(script).name))
    if not typed:
        return arguments
    secret, ordinary = set[str](), set[str]()
    values = dict(pairwise(command)) | dict(
        word.partition("=")[::2] for word in command if "=" in word
    )
    for file in imported_files(script):
        for names in _declarations(file):
            options = {name if name[0] == "-" else f"-{name}" for name in names}
            value = next((values[option] for option in options if option in values), None)
            (secret if any(is_secret(n, value) for n in names) else ordinary).update(options)
    typed |= {option[:2] for option in typed if option[1] != "-"}  # as in `-kVALUE`
    return arguments + sorted(
        option
        for option in typed - (ordinary - secret)
        if option in secret or (option[1] == "-" and any(s.startswith(option) for s in secret))
    )


def secret_arguments(command: Sequence[str], script: str, typed_as: str) -> dict[str, str]:
    """The name of each positional argument that is a secret, by its index in the command."""
    names = (Path(word).name.removesuffix(".py").rpartition(".")[2] for word in command)
    first = next((n + 1 for n, name in enumerate(names) if name == Path(typed_as).stem), None)
    if first is None or not command[first:]:
        return {}
    parsers = _Parsers()
    for file in imported_files(script):
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            if _MAY_TAKE_ARGUMENTS.search(text := file.read_bytes()):
                parsers.read(ast.parse(text))
    chosen = set(parsers.subcommands.values()) & set(command)
    bare = [
        index
        for index, word in enumerate(command[first:], first)
        if not (_OPTION.match(word) or word in chosen)
        and (command[index - 1] in parsers.switches or not _OPTION.fullmatch(command[index - 1]))
    ]
    typed = {
        word.partition("=")[0].lstrip("-").replace("-", "_") for word in command if word[:1] == "-"
    }
    return {
        str(index): name
        for parser, declared in parsers.arguments.items()
        if not chosen or parser not in parsers.subcommands or parsers.subcommands[parser] in chosen
        for index, name in zip(bare, [n for n in declared if n not in typed], strict=False)
        if is_secret(name, command[index])
    }


class _Parsers:
    """The arguments that source code declares for argparse, Click, Typer, Fire or `sys.argv`."""

    def __init__(self) -> None:
        #: For each parser or function: its positional arguments, and its subcommand's name.
        self.arguments: dict[str, list[str]] = defaultdict(list)
        self.subcommands: dict[str, str] = {}
        #: The options that take no value.
        self.switches: set[str] = set()

    def read(self, tree: ast.AST) -> None:
        nodes = sorted(ast.walk(tree), key=lambda node: getattr(node, "lineno", 0))
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        called = {ast.unparse(c.args[0]) for c in calls if c.args and _method(c) in _CLI_FUNCTIONS}
        for node in nodes:
            if isinstance(node, ast.FunctionDef):
                decorators = [each for each in node.decorator_list if isinstance(each, ast.Call)]
                for call in decorators:
                    self._declare(call, node.name)
                if is_command := "command" in map(_method, decorators):
                    self.subcommands[node.name] = node.name.replace("_", "-")
                if node.name in called or (is_command and len(decorators) == 1):
                    self.arguments[node.name] += [each.arg for each in node.args.args]
            elif isinstance(node, ast.Call) and _method(node) == "add_argument":
                self._declare(node, ast.unparse(node.func).rpartition(".")[0])
            elif isinstance(node, ast.Assign) and (found := _ASSIGNS.match(ast.unparse(node))):
                name, place, subcommand = found.groups()
                if subcommand:
                    self.subcommands[name] = subcommand
                else:
                    self.arguments[name] = [*"_" * (int(place) - 1), name]

    def _declare(self, call: ast.Call, parser: str) -> None:
        words = _words(call.args)
        if _method(call).endswith("argument") and words and words[0][0] != "-":
            self.arguments[parser].append(words[0])
        elif _SWITCH.search(ast.unparse(call)):
            self.switches.update(words)


def _method(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _declarations(file: Path) -> Iterator[list[str]]:
    """The names of each option that a file declares, as in `add_argument("-k", "--api-key")`."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        text = file.read_bytes()
        for node in ast.walk(ast.parse(text)) if _MAY_HAVE_KEY.search(text) else ():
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
