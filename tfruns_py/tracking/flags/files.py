"""Flags in YAML and JSON files, and the profiles of flags.yml."""

from __future__ import annotations

import itertools
import json
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any

from tfruns_py.common import MAX_NESTING, Untyped, plain
from tfruns_py.errors import FlagError, TfrunsError, suggestion

MAX_BYTES = 256 * 1024
MAX_VALUES = 100_000


def read_project_file() -> dict[str, Any]:
    """The working directory's flags.yml, if there is one."""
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

    As in R, a file of nothing but mappings holds profiles: `default` always applies, and a profile
    can build on others with `inherits`. A mapping that a flag is named for is no profile.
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
    """Unquoted values stay `Untyped`: YAML's own rules make text of 1e-3, and False of Norway."""
    import yaml

    counter = itertools.count()

    def build(node: Any, depth: int) -> Any:
        if depth > MAX_NESTING or next(counter) > MAX_VALUES:  # aliases can multiply a small file
            raise ValueError(f"it is over {MAX_NESTING} deep or has over {MAX_VALUES:,} values")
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
        raise ValueError(
            " ".join(str(error).replace('in "<byte string>",', "at").split())
        ) from None


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"{name!r} is set twice")
        found[name] = value
    return found
