"""OmegaConf, when the script's own code loads, builds or merges a config with it.

Reading a value calls its resolvers, and the script's own resolvers may have side effects, such as
drawing a random number. So while we read, only OmegaConf's and Hydra's resolvers are enabled.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from tfruns_py.common import OPENERS, flatten, plain
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.flags.configs import adopt_config
from tfruns_py.tracking.ownership import caller_is_own
from tfruns_py.tracking.recorder import Recorder

_is_reading: ContextVar[bool] = ContextVar("is_us", default=False)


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
        typed = run.whole.memory.get("dotlist")
        adopt(run, config, is_open=any(part is typed for part in call["configs"]))


@hook("flags", "omegaconf:OmegaConf.from_dotlist")
def _from_words(run: Recorder, call: Arguments) -> Steps:
    config = yield
    if caller_is_own(run, "omegaconf"):
        run.whole.memory["dotlist"] = config


@hook("flags", "omegaconf:Container._evaluate_custom_resolver", when=lambda _: _is_reading.get())
def _resolve(run: Recorder, call: Arguments) -> None:
    """Disable the script's resolvers. Only this private method sees every call of a resolver."""
    name, call["inter_type"] = call["inter_type"], "none that is registered"
    wrapper = sys.modules["omegaconf"].OmegaConf._get_resolver(name)
    resolver = wrapper and inspect.getclosurevars(wrapper).nonlocals.get("resolver")
    package = str(getattr(resolver, "__module__", "")).partition(".")[0]
    if package in ("omegaconf", "hydra") and name != "oc.deprecated":  # which prints a warning
        call["inter_type"] = name


@contextlib.contextmanager
def without_own_resolvers() -> Iterator[None]:
    token = _is_reading.set(True)
    try:
        yield
    finally:
        _is_reading.reset(token)


def adopt(run: Recorder, config: Any, is_open: bool = False) -> None:
    """Set and record a config's values. `is_open` says that the command line can add keys."""
    library = sys.modules["omegaconf"]

    def change(name: str, value: Any) -> None:
        with library.read_write(config), without_own_resolvers():
            library.OmegaConf.update(config, name, value, merge=False)

    if library.OmegaConf.is_dict(config):
        run.whole.memory.setdefault("omegaconf", {})[id(config)] = config
        adopt_config(run, config, lambda: values_of(config), change, is_open)


def values_of(config: Any) -> dict[str, Any]:
    return flatten(plain(config))


def _opened(config: Any) -> Any:
    """A config's content. A value that needs one of the script's resolvers stays as its text."""
    library: Any = sys.modules.get("omegaconf")
    if not (library and library.OmegaConf.is_config(config)):
        return config  # another library's class of the same name
    content = library.OmegaConf.to_container(config, resolve=False)
    is_hooked = hasattr(getattr(library.Container, "_evaluate_custom_resolver", 0), "__wrapped__")
    if is_hooked and isinstance(content, (dict, list)):
        errors = library.errors.OmegaConfBaseException
        for key in list(content) if isinstance(content, dict) else range(len(content)):
            with without_own_resolvers(), contextlib.suppress(errors):
                content[key] = config[key]
    return content


OPENERS.update(DictConfig=_opened, ListConfig=_opened)
