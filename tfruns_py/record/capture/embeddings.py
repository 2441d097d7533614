"""The projector's files, which a script writes by itself into what it takes for its log folder."""

from __future__ import annotations

import glob
import re
import shutil
from pathlib import Path
from typing import Any

from tfruns_py.record.capture.logs import move
from tfruns_py.record.recorder import Recorder

_CONFIG = "projector_config.pbtxt"
_CHECKPOINTS = "checkpoint"


def bring_embeddings(run: Recorder, folder: Any, config_is_moved: bool) -> None:
    """At exit, copy what the projector's config names from `folder` to where its events went."""
    original, moved = Path(folder).absolute(), Path(move(run, folder))

    def copy(_: Recorder) -> None:
        config = (moved if config_is_moved else original) / _CONFIG
        lists = [config] if config_is_moved else [config, original / _CHECKPOINTS]
        lists = [file for file in lists if file.is_file()]
        text = "".join(file.read_text("utf-8", "replace") for file in lists)
        names = re.findall(r'\w_path: "([^/"][^"]*)"', text)
        patterns = [f"{glob.escape(name)}*" for name in names if ".." not in name]
        for file in {*lists, *(file for pattern in patterns for file in original.glob(pattern))}:
            if file.is_file() and file.is_relative_to(original) and not file.is_relative_to(moved):
                target = moved / file.relative_to(original)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)

    if moved.is_absolute() and moved != original:  # a URL stays as it is
        run.at_exit(copy)
