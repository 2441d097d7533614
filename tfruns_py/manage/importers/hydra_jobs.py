"""Reads the folder of a Hydra job, whose `.hydra` has the config before interpolation.

OmegaConf would call resolvers and read the current environment. So this file follows references
itself, and a value that needs anything more gets no column.
"""

import contextlib
import re
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from tfruns_py.common import flatten, mask
from tfruns_py.manage.importers.dumped_yaml import UNKNOWN, read_dumped
from tfruns_py.manage.importers.tool_runs import ToolRun

_REFERENCE = re.compile(r"(?<!\\)\$\{\s*(hydra:)?(\.*)([\w\-/.\[\]]+)\s*\}")
_LAUNCH = re.compile(r"(\d{4}-\d\d-\d\d)[/_](\d\d-\d\d-\d\d)(/[^/]+)?$")
_LONGEST_VALUE = 100_000


def read(file: Path) -> Iterator[ToolRun]:
    folder, hydra = file.parents[1], read_dumped(file.with_name("hydra.yaml"))["hydra"]
    tool_run = ToolRun("hydra", folder, own_folder=folder)
    choices = hydra["runtime"].get("choices", {})
    tool_run.flags = {
        group: one for group, one in choices.items() if not group.startswith("hydra/")
    }
    tool_run.flags |= _resolved(mask(read_dumped(file) | {"hydra": hydra}))
    tool_run.signature = repr(tool_run.flags)
    first_place = str(hydra["runtime"].get("output_dir"))  # in case the folder was renamed
    if launch := _LAUNCH.search(folder.as_posix()) or _LAUNCH.search(first_place):
        start = datetime.strptime(launch[1] + launch[2], "%Y-%m-%d%H-%M-%S")
        tool_run.record["start"] = start.timestamp()
    if sweep := next((f for f in folder.parents[:3] if (f / "multirun.yaml").is_file()), None):
        tool_run.record["sweep"] = "/".join(sweep.parts[-2:])
    yield tool_run


def _resolved(config: dict[str, Any]) -> dict[str, Any]:
    @cache
    def at(*path: str) -> Any:
        node: Any = config
        for depth, key in enumerate(path):
            node = at(*path[:depth]) if isinstance(node, str) else node
            node = node[int(key) if isinstance(node, list) else key]
        if isinstance(node, dict):
            node = {key: at(*path, key) for key in node}
        elif isinstance(node, list):
            node = [at(*path, str(index)) for index in range(len(node))]
        elif isinstance(node, str):
            node = filled(node, path)
        if node in ("???", UNKNOWN) or len(repr(node)) > _LONGEST_VALUE:
            raise LookupError
        return node

    def filled(text: str, path: tuple[str, ...]) -> Any:
        while found := _REFERENCE.search(text):
            base = ("hydra",) if found[1] else path[: -len(found[2])]
            value = at(*base, *re.findall(r"[^.\[\]]+", found[3]))
            if found[0] == text:
                return value
            text = text.replace(found[0], str(value))
        return UNKNOWN if "${" in text else text

    def leaves(node: Any, *path: str) -> Iterator[tuple[str, Any]]:
        for key, value in node.items():
            if isinstance(value, dict) and value:
                yield from leaves(value, *path, key)
            else:
                with contextlib.suppress(LookupError, TypeError, ValueError, RecursionError):
                    yield ".".join([*path, key]), at(*path, key)

    return flatten(dict(leaves({key: value for key, value in config.items() if key != "hydra"})))
