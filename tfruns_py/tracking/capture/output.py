"""Copies what a program or a part prints, since the launcher sees only the output of them all."""

from __future__ import annotations

import contextlib
import functools
import io
import sys
import threading
from collections.abc import Callable
from typing import Any

from tfruns_py.tracking.recorder import current

_writing = threading.local()


def copy_output() -> None:
    """The streams stay the same objects, so those who hold them already are heard too."""
    streams: list[Any] = [sys.__stdout__, sys.__stderr__, sys.stdout, sys.stderr]
    for stream in streams:
        with contextlib.suppress(AttributeError, TypeError, ValueError):
            is_text = isinstance(stream, io.TextIOWrapper)
            # Another object is the script's own, which may pickle it, or drop it to close it.
            is_a_blocks = type(stream).__module__.startswith("tfruns_py.")
            if is_a_blocks or (is_text and stream.fileno() in (1, 2)):
                _listen(stream)
                if is_text:
                    if not stream.write_through:  # then its text would be heard again, below
                        stream.reconfigure(write_through=True)
                    _listen(stream.buffer)  # around which a script may put a new `sys.stdout`


def _listen(stream: Any) -> None:
    if not hasattr(stream.write, "copies_output"):
        stream.write = _copying(stream.write)


def _copying(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def write(*args: Any, **kwargs: Any) -> Any:
        if getattr(_writing, "now", False):  # another stream is handing it on
            return original(*args, **kwargs)
        _writing.now = True
        try:
            written = original(*args, **kwargs)
            if args and not sys.is_finalizing() and (run := current()):
                with run.guard("the output"):
                    if isinstance(args[0], str):
                        run.printed(args[0])
                    elif isinstance(args[0], bytes) and b"\0" not in args[0]:
                        # No part gets it, since it may have been held back during an earlier one.
                        run.whole.printed(args[0].decode(errors="replace"))
            return written
        finally:
            _writing.now = False

    vars(write)["copies_output"] = True
    return write
