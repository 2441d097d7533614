"""The YAML, JSON and TOML parsers, when the script's own code loads a config file with them."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfruns_py.common import flatten
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.flags.configs import adopt_config
from tfruns_py.tracking.flags.conversion import set_dotted
from tfruns_py.tracking.ownership import caller_is_own
from tfruns_py.tracking.recorder import Recorder

_READERS = ("json:loads", "ruamel.yaml:YAML.load", "toml:loads", "tomllib:loads", "yaml:load")
#: PyYAML leaves `1e-3` as text, which scripts then pass to `float`.
_EXPONENT = re.compile(r"[-+]?[\d.]*\de[-+]\d{1,2}", re.IGNORECASE)


@hook("flags", *_READERS, when=lambda run: "config file" in run.whole.memory)
def _load(run: Recorder, call: Arguments) -> Steps:
    file, source = Path(run.whole.memory["config file"]), call.get("s", call.get("stream"))
    try:
        is_it = _is_from(file, source)
    finally:
        del run.whole.memory["config file"]
    config = yield
    packages = {reader.partition(":")[0] for reader in _READERS}
    if is_it and isinstance(config, dict) and caller_is_own(run, *packages):
        adopt_config(run, config, lambda: _values(config), functools.partial(set_dotted, config))


def _is_from(file: Path, source: Any) -> bool:
    if isinstance(source, (str, bytes)):
        return os.fsencode(source).split() == file.read_bytes().split()
    name = source if isinstance(source, os.PathLike) else getattr(source, "name", "")
    return os.path.abspath(str(name)) == str(file)


def _values(config: Mapping[Any, Any]) -> dict[str, Any]:
    return {
        name: float(value) if isinstance(value, str) and _EXPONENT.fullmatch(value) else value
        for name, value in flatten(config).items()
    }
