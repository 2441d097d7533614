"""OmegaConf, where the script's own code loads, builds or merges a config with it."""

from __future__ import annotations

import contextlib
import re
import sys
from typing import Any

from tfruns_py.layout import flatten
from tfruns_py.record.capture import Arguments, Steps, adopt_config, caller_is_own, hook
from tfruns_py.record.recorder import Recorder

#: A resolver of the script's own, which may draw a random number or do anything else.
_OWN_RESOLVER = re.compile(r"\$\{\s*(?!oc\.|hydra:|now:)[\w.]+:")


@hook("flags", "omegaconf:OmegaConf.load", "omegaconf:OmegaConf.structured")
def _made(run: Recorder, call: Arguments) -> Steps:
    config = yield
    if "hydra" not in run.whole.memory and caller_is_own(run, "omegaconf"):
        adopt(run, config)


@hook("flags", "omegaconf:OmegaConf.merge", "omegaconf:OmegaConf.unsafe_merge")
def _merged(run: Recorder, call: Arguments) -> Steps:
    config = yield
    known = run.whole.memory.get("omegaconf", {})
    is_whole = not known or any(id(part) in known for part in call["configs"])
    if is_whole and "hydra" not in run.whole.memory and caller_is_own(run, "omegaconf"):
        adopt(run, config)


def adopt(run: Recorder, config: Any) -> None:
    library = sys.modules["omegaconf"]

    def change(name: str, value: Any) -> None:
        with library.read_write(config):
            library.OmegaConf.update(config, name, value, merge=False)

    if library.OmegaConf.is_dict(config):
        run.whole.memory.setdefault("omegaconf", {})[id(config)] = config
        adopt_config(run, config, lambda: values_of(config), change)


def values_of(config: Any) -> dict[str, Any]:
    """A config's values by dotted name, resolved where that can be done with no effect."""
    library = sys.modules["omegaconf"].OmegaConf
    values = flatten(library.to_container(config, resolve=False))
    for name, value in values.items():
        if "${" in str(value) and not _OWN_RESOLVER.search(str(value)):
            with contextlib.suppress(sys.modules["omegaconf.errors"].OmegaConfBaseException):
                found = library.select(config, name, default=value)
                is_nested = library.is_config(found)
                values[name] = library.to_container(found, resolve=True) if is_nested else found
    return flatten(values)
