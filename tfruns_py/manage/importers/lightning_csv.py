"""The metrics.csv of Lightning's `CSVLogger`, with the hparams.yaml beside it."""

import csv
from collections.abc import Iterator
from pathlib import Path

from tfruns_py.manage.importers.lightning_hparams import hyperparameters
from tfruns_py.manage.importers.trace import Trace, warn_cut_short


def read(file: Path) -> Iterator[Trace]:
    trace = Trace("lightning", file.parent)
    with file.open(encoding="utf-8-sig") as lines:
        rows = csv.reader(lines)
        names = [name.strip() for name in next(rows, [])]
        if "step" not in names or len(set(names)) < len(names):
            raise ValueError(
                "Lightning's first line has 'step' and each other name once, by commas"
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
        trace.mark = trace.mark or repr(sorted(values.items()))
        trace.log(values, step)
    trace.flags = hyperparameters(file.parent, {}, is_lightnings=True)
    if trace.curves:
        yield trace
