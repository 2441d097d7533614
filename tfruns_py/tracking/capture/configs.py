"""A config file that the script loads is its flags, if its command line or a flag names it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from tfruns_py.common import flatten, is_config, plain
from tfruns_py.tracking.capture.ownership import in_project
from tfruns_py.tracking.capture.sections import unused_sections
from tfruns_py.tracking.capture.used_flags import watch
from tfruns_py.tracking.flags import convert_like, named_in_flags, take, take_additions
from tfruns_py.tracking.recorder import Recorder

#: A file with more values is data, such as a vocabulary.
MOST_VALUES = 2000


def note_opened(run: Recorder, path: str) -> None:
    """If this file is named, the parser's hook that comes next is to look out for it."""
    full, stem = os.path.abspath(path), os.path.splitext(os.path.basename(path))[0]
    # `--config small` names configs/small.yaml too.
    is_named = any(w == stem or f"{os.sep}{full}".endswith(_ending(w)) for w in named_in_flags(run))
    name = in_project(run, path) or os.path.basename(path)
    if is_named and os.path.isfile(path) and is_config(name, os.path.getsize(path)):
        run.memory["config file"] = full


def adopt_config(
    run: Recorder,
    holder: object,
    read: Callable[[], Mapping[str, Any]],
    change: Callable[[str, Any], None],
    is_open: bool = False,
) -> None:
    """Set the requested values in a config, and record all of its values as flags.

    `read` gives them by dotted name, and `change` sets one. `is_open` says that the command line
    can add keys.
    """
    values = read()
    if len(values) <= MOST_VALUES:
        for name, given in take(run, values, groups=()).items():
            change(name, convert_like(name, values[name], given))
        for name, given in take_additions(run, values).items() if is_open else ():
            change(name, plain(given))
        values = flatten(plain(read()))
        run.note("config", values)
        watch(run, read, values, holder, is_config=True)
        tree = plain(holder)

        def leave_out_unused(run: Recorder) -> None:
            unused = tuple(unused_sections(run, tree))
            run.note("standing", {name: "unknown" for name in values if name.startswith(unused)})

        leave_out_unused(run)
        run.at_first_point(leave_out_unused)  # by when a later parser may have chosen a section


def _ending(word: str) -> str:
    return os.sep + os.path.normpath(os.path.expanduser(word)).replace(f"..{os.sep}", "")
