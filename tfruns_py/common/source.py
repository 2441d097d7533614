"""Which of a project's files are its source, and so are saved with a run.

The launcher follows these rules when it saves the source in advance, as for a sweep, and the
script's process follows them as it imports and reads files.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import sys
from pathlib import Path
from typing import Any

from tfruns_py.common.paths import CHANGE_LOG, META

BYTECODE = "__pycache__"
CODE_ENDINGS = (".py", ".sh")
CONFIG_ENDINGS = (".cfg", ".conf", ".gin", ".ini", ".json", ".toml", ".yaml", ".yml")
MAX_CONFIG_BYTES = 256 * 1024
#: A folder is data if a script reads more than `MOST_CONFIGS_READ` config files in it, or if it
#: holds more than `MOST_CONFIGS_HELD` config files or subfolders.
MOST_CONFIGS_READ, MOST_CONFIGS_HELD = 20, 100
#: A folder that gets more new files than this holds a data set.
MOST_FILES_IN_A_FOLDER = 1000
#: The folders of this package, of the standard library, and of the environment's programs.
INSTALLED = tuple(
    f"{folder}{os.sep}"
    for folder in (Path(__file__).parents[1], Path(os.__file__).parent, Path(sys.executable).parent)
)

_KEYS = r"credential|secret|kaggle\.json"
_HAS_KEYS = re.compile(_KEYS)
#: A JSON file is data if its folder or name says so, unless its path has a word such as `config`.
_JSON_DATA = (
    r"^(?!.*(?<![a-z])(args|cfg|conf|hyp|hparam|opt|param|setting))"
    r"(data(sets?)?[/\\].*|(\w+_)?(data|dataset|labels|splits?|vocab)\.)json$"
)
_NO_CONFIG = re.compile(rf"{_JSON_DATA}|[/\\]\.[^/\\]+$|{_KEYS}", re.IGNORECASE)
_TOOLING_NAMES = {BYTECODE, META, "dist-packages", "node_modules", "site-packages"}
_TOOLING_CONTENTS = ("pyvenv.cfg", "conda-meta", CHANGE_LOG, META)


def has_source_ending(name: str) -> bool:
    return name.lower().endswith((*CODE_ENDINGS, *CONFIG_ENDINGS))


def is_config(name: str, size: int) -> bool:
    """Whether a file, given by its path in the project, holds settings and not data or keys."""
    is_small = size <= MAX_CONFIG_BYTES
    return name.lower().endswith(CONFIG_ENDINGS) and is_small and not _NO_CONFIG.search(name)


def holds_keys(path: str) -> bool:
    """Whether a file's name shows that it holds credentials. Such a file is not saved."""
    name = path.rpartition(os.sep)[2].lower()
    if _HAS_KEYS.search(name):
        return name.endswith(CONFIG_ENDINGS) or "." not in name or ".env" in name
    return ".env" in name


def holds_samples(folder: Path) -> bool:
    """Whether this is a data set with a folder for each sample."""
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        entries = list(itertools.islice(listing, 10 * MOST_CONFIGS_HELD))
        has_code = any(entry.name.endswith(CODE_ENDINGS) for entry in entries)
        return not has_code and sum(entry.is_dir() for entry in entries) > MOST_CONFIGS_HELD
    return False


def is_tooling(entry: os.DirEntry[str]) -> bool:
    """Whether this is a hidden file, a Python environment or a store of runs."""
    contents = (os.path.join(entry.path, name) for name in _TOOLING_CONTENTS)
    return _is_tooling_name(entry.name) or (entry.is_dir() and any(map(os.path.exists, contents)))


def name_in_project(path: Any, project: str | Path) -> str | None:
    """The path relative to the project, or None if it is outside, hidden, installed or in a run."""
    full, root = os.path.abspath(os.fsdecode(path)), os.path.join(project, "")
    parts = full[len(root) :].split(os.sep)
    # A hidden file below the top level, such as `ckpt/.metadata`, counts as part of its folder.
    is_tooling = any(map(_is_tooling_name, parts[:-1] or parts)) or parts[-1] in _TOOLING_NAMES
    if not full.startswith(root) or full.startswith(INSTALLED) or is_tooling:
        return None
    return None if os.path.isdir(Path(root, *parts[:2], META)) else os.sep.join(parts)


def _is_tooling_name(name: str) -> bool:
    return (name.startswith(".") and name != ".hydra") or name in _TOOLING_NAMES
