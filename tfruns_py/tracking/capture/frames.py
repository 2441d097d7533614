"""Looks at the script's running code and its variables, without changing either."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from tfruns_py.tracking.capture.ownership import is_own
from tfruns_py.tracking.recorder import Recorder


def on_entry(code: CodeType, task: Callable[[FrameType], None]) -> None:
    """Do `task` as `code` next begins to run. A debugger that is tracing misses nothing."""
    before: Any = sys.gettrace()

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code is code:
            sys.settrace(before)
            task(frame)
        return before and before(frame, event, argument)

    sys.settrace(trace)


def variables_of(frame: FrameType) -> dict[str, Any]:
    if frame.f_code.co_name == "<module>" or sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    # An older Python fills a dict that stays with the frame, and that `locals()` has handed out.
    if "locals" in frame.f_code.co_names:
        return {}
    snapshot = frame.f_locals
    variables = dict(snapshot)
    snapshot.clear()  # or it would keep the first batch's tensors alive
    return variables


def values_in_sight(run: Recorder) -> list[Any]:
    """The values of the script's globals, and of the variables in its running functions."""
    values = list(vars(sys.modules["__main__"]).values())
    frame: FrameType | None = sys._getframe()
    while frame:
        if is_own(run, frame.f_code.co_filename):
            values += variables_of(frame).values()
        frame = frame.f_back
    return values
