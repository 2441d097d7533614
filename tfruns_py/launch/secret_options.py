"""Finds the secrets in a command that do not show as such: after `-k`, or with no option at all.

The command is saved before the script starts, so they are found in the text of its parser.
"""

import ast
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfruns_py.layout import is_secret
from tfruns_py.record.capture import imported_files

_OPTION = re.compile(r"--?[a-zA-Z][\w-]*")
_MAY_HAVE_ONE = re.compile(rb"""["'][\w-]*(key|pass|pwd|token|secret|credential)s?\w*["']|"-\w\"""")
_MAY_NAME_ONE = re.compile(rb"key|pass|pwd|token|secret|credential", re.IGNORECASE)
#: These make a command line of a function's parameters.
_CALLS_FUNCTIONS = re.compile(rb"(import|from) +(fire|typer|tyro)\b")
_FROM_ARGV = re.compile(r"(\w+) = (?:sys\.)?argv\[(\d)\]")
_SWITCHES = ("store_true", "store_false", "store_const", "count", "BooleanOptionalAction")


def secret_options(command: Sequence[str], script: str) -> list[str]:
    """Those options, and the index of each positional argument that is a secret."""
    typed = {match[0] for word in command[1:] if (match := _OPTION.match(word))}
    arguments = list(secret_arguments(command, script, Path(script).name))
    if not typed:
        return arguments
    secret, ordinary = set[str](), set[str]()
    for file in imported_files(script):
        for names in _declarations(file):
            options = {name if name[0] == "-" else f"-{name}" for name in names}
            (secret if any(map(is_secret, names)) else ordinary).update(options)
    typed |= {option[:2] for option in typed if option[1] != "-"}  # which may touch its value
    return arguments + sorted(
        option
        for option in typed - (ordinary - secret)
        if option in secret or (option[1] == "-" and any(s.startswith(option) for s in secret))
    )


def secret_arguments(command: Sequence[str], script: str, typed_as: str) -> dict[str, str]:
    """The name of each positional argument that is a secret, by its index in the command."""
    names = (Path(word).name.rpartition(".")[2 * (not word.endswith(".py"))] for word in command)
    first = next((n + 1 for n, name in enumerate(names) if name == Path(typed_as).stem), None)
    if not command[first or len(command) :]:
        return {}
    parsers: dict[object, list[str]] = defaultdict(list)
    switches, subcommands = set[str](), set[str]()
    for file in imported_files(script):
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            if _MAY_NAME_ONE.search(text := file.read_bytes()):
                _read_parsers(text, parsers, switches, subcommands)
    found: dict[str, str] = {}
    bare = [
        index
        for index, word in enumerate(command[first:], first or 0)
        if not _OPTION.match(word)
        and word not in subcommands
        and not (_OPTION.fullmatch(before := command[index - 1]) and before not in switches)
    ]
    for declared in parsers.values():
        left = [
            n
            for n in declared
            if f"--{n.replace('_', '-')}" not in " ".join(command).replace("_", "-")
        ]
        found |= {
            str(i): name for i, name in zip(bare, left, strict=False) if is_secret(name, command[i])
        }
    return found


def _read_parsers(
    text: bytes, parsers: dict[object, list[str]], switches: set[str], subcommands: set[str]
) -> None:
    """Add each parser's positional arguments in order, and the words that are not among them."""

    def read(call: ast.Call, parser: object) -> None:
        method, words = ast.unparse(call.func).rpartition(".")[2], _words(call.args)
        options = ast.unparse(ast.Tuple([k.value for k in call.keywords]))
        if method == "add_parser":
            subcommands.update(words)
        elif method in ("add_argument", "argument") and words and words[0][0] != "-":
            parsers[parser].append(words[0])
        elif any(kind in options for kind in _SWITCHES) or "is_flag" in ast.unparse(call):
            switches.update(words)

    takes_functions = _CALLS_FUNCTIONS.search(text)
    nodes = [node for node in ast.walk(ast.parse(text)) if hasattr(node, "lineno")]
    for node in sorted(nodes, key=lambda node: getattr(node, "lineno", 0)):
        if isinstance(node, ast.FunctionDef):
            for call in (each for each in node.decorator_list if isinstance(each, ast.Call)):
                read(call, node)
            if takes_functions:
                parsers[node] += [each.arg for each in node.args.args if each.arg != "self"]
                subcommands.update([node.name, node.name.replace("_", "-")])
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "").startswith("add_"):
            read(node, ast.unparse(node.func))
        elif isinstance(node, ast.Assign) and (place := _FROM_ARGV.fullmatch(ast.unparse(node))):
            parsers[node] = [*"_" * (int(place[2]) - 1), place[1]]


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
