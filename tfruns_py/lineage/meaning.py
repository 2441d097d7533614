"""Hashes what a source file means, ignoring its comments, docstrings, layout and secrets.

Its *settings* are hashed separately. They are the values that may be flags: constants, defaults of
options, and values in config files. Each run decides which of them were its flags.
"""

import ast
import contextlib
import json
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from tfruns_py.common import constant_value, flatten, merged, secrets_by_form
from tfruns_py.lineage.cache import recall, remember
from tfruns_py.rundir import digest

#: A smaller file is quicker to parse than to look up in the cache.
_LEAST_CACHED_BYTES = 2000
#: Part of the cache key. Raise it whenever this module's results change.
_EDITION = 2
#: Libraries that make flags of a function's parameters.
_SIGNATURE_PARSERS = {"fire", "jsonargparse", "typer", "tyro"}
_DECLARING_ONE = ("add_argument", "add_option", "argument", "option", "DEFINE_")
_DECLARING_MANY = ("flags", "set_defaults")
_HOLDING_MANY = ("dict", "ConfigDict", "Namespace", "SimpleNamespace")
_HOLDING_ONE = ("Argument", "Field", "Option", "field", "flag")
_SPELLINGS = {"null": "none", "~": "none", "": "none", "yes": "true", "no": "false"}


class Setting(NamedTuple):
    name: str
    #: A hash of its value as it is written, and its `value_key`.
    exact: str
    value: str
    #: Whether it is the default in a flag's declaration, and so certainly belongs to that flag.
    is_default: bool


class Meaning(NamedTuple):
    #: A hash of the file without its settings.
    shape: str
    #: The key is the setting's name and its count among those of that name, as in `lr 0`.
    settings: Mapping[str, Setting]

    def without(self, keys: frozenset[str] = frozenset()) -> str:
        """A hash of the file, without the settings that have these keys."""
        rest = [setting.exact for key, setting in self.settings.items() if key not in keys]
        return digest([self.shape, rest])


class _Found(NamedTuple):
    name: str
    value: Any
    is_default: bool = False


@lru_cache(maxsize=1024)
def meaning_of(ending: str, content: bytes) -> Meaning:
    """Parse and hash a file's content. `ending` is its suffix, such as `.py`."""
    key = _EDITION, sys.version_info[:2], ending, digest(content)
    is_large = len(content) >= _LEAST_CACHED_BYTES
    if not (saved := is_large and recall(key)):
        shape, found = _parsed(ending, _without_secrets(ending, content))
        settings = [(s.name, digest(s.value), value_key(s.value), s.is_default) for s in found]
        saved = digest(shape), settings
        if is_large:
            remember(key, saved)
    before, by_key = Counter[str](), {}
    for setting in (Setting(*each) for each in saved[1]):
        by_key[f"{setting.name} {before[setting.name]}"] = setting
        before[setting.name] += 1
    return Meaning(saved[0], by_key)


def value_key(value: Any) -> str:
    """A hash that is equal for `1e-3`, `"0.001"` and `0.001`, since a parser may convert values."""

    def loose(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(loose, value))
        with contextlib.suppress(ValueError):
            return float(str(value))
        text = str(value).lower()
        return _SPELLINGS.get(text, text)

    return digest(loose(value))


def _without_secrets(ending: str, content: bytes) -> bytes:
    """Mask the secrets, or the hash would let others test guesses at a password."""
    masked = bytearray(content)
    for start, end, _ in reversed(merged(secrets_by_form(content.decode("latin-1"), ending))):
        masked[start:end] = b"0"
    return bytes(masked)


def _parsed(ending: str, content: bytes) -> tuple[Any, list[_Found]]:
    """A file's shape and settings. If it cannot be parsed, its shape is its non-comment lines."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        if ending == ".py":
            return _python(content)
        if ending in (".yaml", ".yml"):
            return _config(_yaml(content))
        if ending in (".json", ".toml"):
            tree = json.loads(content) if ending == ".json" else _toml(content)
            return _config(flatten(tree) if isinstance(tree, dict) else {"": tree})
    lines = (line.rstrip() for line in content.decode("latin-1").splitlines())
    return [line for line in lines if line and not line.lstrip().startswith("#")], []


def _config(values: Mapping[str, Any]) -> tuple[Any, list[_Found]]:
    """Sort only the top-level keys. Deeper order may matter, as for a model's layers."""
    names = sorted(values, key=lambda name: str(name).partition(".")[0])
    return names, [_Found(name, values[name]) for name in names]


def _toml(content: bytes) -> dict[str, Any]:
    import tomllib

    return tomllib.loads(content.decode())


def _yaml(content: bytes) -> dict[str, Any]:
    """A YAML file's values as written, by dotted name. No tag is run, and no alias is expanded."""
    import yaml

    seen: dict[int, int] = {}

    def tree(node: Any) -> Any:
        tag = "" if node.tag.startswith("tag:yaml.org") and "python" not in node.tag else node.tag
        if isinstance(node, yaml.ScalarNode):
            return f"{tag} {node.value}" if tag else node.value
        if id(node) in seen:
            return f"*{seen[id(node)]}"
        seen[id(node)] = len(seen)
        if isinstance(node, yaml.SequenceNode):
            return [tag] * bool(tag) + list(map(tree, node.value))
        entries = {str(tree(key)): tree(value) for key, value in node.value}
        return {"!": tag, **entries} if tag else entries

    try:
        documents = list(map(tree, list(yaml.compose_all(content))))
    except yaml.YAMLError as error:
        raise ValueError(error) from None
    is_plain = len(documents) == 1 and isinstance(documents[0], dict)
    return flatten(documents[0]) if is_plain else {"": documents}


def _python(content: bytes) -> tuple[str, list[_Found]]:
    with warnings.catch_warnings(action="ignore"):  # such as of an invalid escape
        tree = ast.parse(content)
    nodes = list(ast.walk(tree))
    for node in nodes:
        for name in ("body", "orelse", "finalbody"):
            if isinstance(body := getattr(node, name, None), list):
                body[:] = [statement for statement in body if not _does_nothing(statement)]
    found = []
    for name, node, is_default in list(_settings(tree, nodes)):
        with contextlib.suppress(ValueError, TypeError):  # a computed value counts as code
            if not isinstance(value := constant_value(node), set | dict):
                found.append(_Found(name, value, is_default))
                node.__class__ = ast.Pass  # `Pass` has no fields, so the value is not dumped
    return ast.dump(tree), found


def _does_nothing(statement: ast.AST) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or isinstance(statement, ast.Pass)


_Places = Iterator[tuple[str, Any, bool]]


def _settings(tree: ast.Module, nodes: list[ast.AST]) -> _Places:
    """The name and the node of each value that may be a flag's, and whether it is a default."""
    yield from _constants(tree)
    imports = {
        (getattr(node, "module", None) or alias.name).partition(".")[0]
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    for node in nodes:
        match node:
            case ast.Call():
                yield from _declared(node)
            case ast.Assign(targets=[ast.Attribute(value=ast.Name(id="config" | "cfg")) as target]):
                yield from _within(target.attr, node.value)
            case ast.arguments() if imports & _SIGNATURE_PARSERS:
                last = reversed([*node.posonlyargs, *node.args])
                pairs = [*zip(last, reversed(node.defaults), strict=False)]
                by_name = zip(node.kwonlyargs, node.kw_defaults, strict=True)
                for parameter, default in [*pairs, *by_name]:
                    yield from _within(parameter.arg, default) if default else ()


def _constants(block: ast.AST) -> _Places:
    """The values that are assigned outside any function."""
    for statement in ast.iter_child_nodes(block):
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                yield from _within(name, value)
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                yield from _within(name, value)
            case ast.If() | ast.ClassDef():
                yield from _constants(statement)


def _declared(call: ast.Call) -> _Places:
    """The defaults that a call such as `add_argument` or `flags` declares."""
    function = _name_of(call)
    keywords = {each.arg: each.value for each in call.keywords if each.arg}
    if function in _DECLARING_MANY:
        for name, value in keywords.items():
            yield from _within(name, value, is_default=True)
    elif function.startswith(_DECLARING_ONE):
        words = [keywords.get("dest"), *call.args[: 1 if function.startswith("DEFINE_") else None]]
        names = [str(word.value) for word in words if isinstance(word, ast.Constant)]
        by_place = next(iter(call.args[1:2]), None) if "DEFINE" in function else None
        default = keywords.get("default", by_place)
        if names and default:
            name = names[0] if words[0] else max(names, key=len)
            yield name.lstrip("-").partition("/")[0], default, True
    elif function == "init" and "config" in keywords:  # as in W&B
        yield from _within("config", keywords["config"])


def _within(name: str, node: ast.expr, is_default: bool = False) -> _Places:
    """The value itself or, for a dict or a call such as `field(...)`, the values inside it."""
    match node:
        case ast.Dict():
            for key, value in zip(node.keys, node.values, strict=True):
                if isinstance(key, ast.Constant):
                    yield from _within(f"{name}.{key.value!s}", value, is_default)
        case ast.Call() if _name_of(node) in _HOLDING_MANY:
            for each in node.keywords:
                yield from _within(f"{name}.{each.arg}", each.value, is_default)
        case ast.Call() if _name_of(node) in _HOLDING_ONE:
            defaults = [each.value for each in node.keywords if each.arg == "default"]
            yield from ((name, value, True) for value in (defaults or node.args[:1]))
        case _:
            yield name, node, is_default


def _name_of(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))
