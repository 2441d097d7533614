"""Reads the metrics.csv of Lightning's `CSVLogger`, and Lightning's hyperparameters.

Lightning saves hyperparameters twice. Its event files have names with slashes, and every value but
a number as text. Its hparams.yaml has the real types.
"""

import csv
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfruns_py.common import flatten, mask_message, plain
from tfruns_py.display import warn
from tfruns_py.errors import FlagError
from tfruns_py.manage.importers.dumped_yaml import (
    LONGEST_VALUE,
    UNKNOWN,
    read_dumped,
    without_address,
)
from tfruns_py.manage.importers.tool_runs import ToolRun, warn_cut_short
from tfruns_py.tracking.flags import read_flags_file, read_small_file


def read(file: Path) -> Iterator[ToolRun]:
    tool_run = ToolRun("lightning", file.parent)
    with file.open(encoding="utf-8-sig") as lines:
        rows = csv.reader(lines)
        names = [name.strip() for name in next(rows, [])]
        if "step" not in names or len(set(names)) < len(names):
            raise ValueError(
                "its first line must be comma-separated names, with 'step' and no name twice"
            )
        rest = lines.readlines()
    if rest and not rest[-1].endswith("\n"):  # its last number may lack digits
        warn_cut_short(file)
        rest.pop()
    for line, row in enumerate(csv.reader(rest), start=2):
        if not "".join(row).strip():
            continue
        try:
            values = {
                name: float(text) for name, text in zip(names, row, strict=True) if text.strip()
            }
            step = int(values.pop("step"))
        except (ValueError, KeyError):
            raise ValueError(f"line {line} is not a step and numbers under the header") from None
        tool_run.signature = tool_run.signature or repr(sorted(values.items()))
        tool_run.log(values, step)
    tool_run.flags = hyperparameters(file.parent, {}, is_lightnings=True)
    if tool_run.curves:
        yield tool_run


def hyperparameters(
    folder: Path, logged: Mapping[str, Any], is_lightnings: bool = False
) -> dict[str, Any]:
    """A run's hyperparameters by dotted name, from hparams.yaml and those `logged` in events."""
    file, saved = folder / "hparams.yaml", {}
    is_lightnings |= bool(re.fullmatch(r"version_\d+", folder.name) or (logged and file.is_file()))
    try:
        content = read_small_file(file) if file.is_file() else b""
        if not (is_lightnings or b"!!python/" in content):  # hand-written: 1e-3 is a number
            return {**logged, **(read_flags_file(file) if content else {})}
        saved = read_dumped(file, logged) if content.strip() else {}
    except FlagError as error:
        warn(str(error))
    except (OSError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split())
        rest = "flags come from the events alone" if logged else "its flags are missing"
        warn(mask_message(f"Cannot read {file}, so {rest}: {cause}"))
    others = {
        name.replace("/", "."): without_address(value)
        for name, value in logged.items()
        if not any(f"{name}/".startswith(f"{known}/") for known in saved)
    }
    return {
        name: value
        for name, value in flatten(plain(others | saved)).items()
        if not name.startswith("_") and len(repr(value)) <= LONGEST_VALUE and value != UNKNOWN
    }
