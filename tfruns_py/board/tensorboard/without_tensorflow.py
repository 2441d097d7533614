"""TensorBoard imports TensorFlow if it can, which takes up to 20 s, and few dashboards need it."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module, util


def start_without_tensorflow() -> None:
    """Make TensorBoard settle on its own stand-in. Debugger V2 imports the real one when opened."""
    with tensorflow_hidden():
        from tensorboard.compat import tf

        tf.__version__  # noqa: B018 - the first use decides


@contextlib.contextmanager
def tensorflow_hidden() -> Iterator[None]:
    is_absent = sys.modules.setdefault("tensorflow", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if is_absent:
            del sys.modules["tensorflow"]


@cache
def let_projector_read_checkpoints(tell: Callable[[str], None]) -> None:
    """Hand the projector the real TensorFlow, by a private name, since there is no other way."""
    if util.find_spec("tensorflow"):
        projector = import_module("tensorboard.plugins.projector.projector_plugin")
        if not hasattr(projector, "tf"):
            tell("With this version of TensorBoard, the projector may not read checkpoints.")
        vars(projector)["tf"] = import_module("tensorflow")
