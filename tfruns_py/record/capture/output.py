"""Copies what a program or a part prints, since the launcher sees only the output of them all."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from tfruns_py.record.recorder import current

_writing = threading.local()


def copy_output() -> None:
    """The streams stay the same objects, so those who hold them already are heard too."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, TypeError):
            if not hasattr(stream.write, "copies_output"):
                stream.write = _copying(stream.write)  # type: ignore[method-assign]


def _copying(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def write(*args: Any, **kwargs: Any) -> Any:
        if getattr(_writing, "now", False):  # a stream of the script's own is handing it on
            return original(*args, **kwargs)
        _writing.now = True
        try:
            written = original(*args, **kwargs)
            if args and isinstance(args[0], str) and not sys.is_finalizing() and (run := current()):
                with run.guard("the output"):
                    run.printed(args[0])
            return written
        finally:
            _writing.now = False

    vars(write)["copies_output"] = True
    return write
