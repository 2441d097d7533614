"""The log calls that a script makes, and the recording of what it reports to other libraries.

Outside a run the log calls do nothing. A report to a trainer or a tracker may also hold text,
images and tables, which are ignored. A number that passes through several libraries is written once
for each, and the copies are merged into one curve when the run is read.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from tfruns_py.common import flatten, mask, number, plain
from tfruns_py.errors import TfrunsError
from tfruns_py.tracking.recorder import Recorder, current


def log_metrics(
    mapping: Mapping[str, Any] | None = None, /, *, step: int | None = None, **values: Any
) -> None:
    """Add a point to each curve that is named in `mapping` or in the keyword `values`.

    Without a `step`, each curve counts up from 0.

    Example:
        log_metrics({"Loss/train": loss}, val_acc=0.97, step=epoch)
    """

    def write(run: Recorder, name: str, value: Any) -> None:
        run.scalar(name, number(value), None if step is None else whole_step(step))

    _each(mapping, values, write)


def log_eval(mapping: Mapping[str, Any] | None = None, /, **values: Any) -> None:
    """Record the final results in `mapping` or the keyword `values`, as `eval_<name>` columns.

    Example:
        log_eval(acc=0.985, loss=0.04)
    """

    def write(run: Recorder, name: str, value: Any) -> None:
        run.first_point()
        run.note("evaluation", {result_name(name): number(value)})

    _each(mapping, values, write)


def log_properties(mapping: Mapping[str, Any] | None = None, /, **values: Any) -> None:
    """Record the facts in `mapping` or the keyword `values`, as `prop_<name>` columns.

    Example:
        log_properties(dataset="digits", parameters=4810)
    """
    _each(mapping, values, lambda run, name, value: run.note("properties", {name: plain(value)}))


def run_dir() -> Path:
    """Return the current run's directory, or the working directory outside a run.

    Example:
        torch.save(model.state_dict(), run_dir() / "model.pt")
    """
    run = current()
    return run.whole.paths.root if run else Path.cwd()


def is_run_active() -> bool:
    """Return whether this code is running inside a run.

    Example:
        if not is_run_active():
            plt.show()
    """
    return current() is not None


def _each(
    mapping: Mapping[str, Any] | None,
    values: dict[str, Any],
    write: Callable[[Recorder, str, Any], None],
) -> None:
    """Write the values one by one, so that a bad value loses no others and never stops training."""
    run = current()
    if run is None:
        return
    if mapping is not None:
        with run.guard("values that are not in a mapping"):
            values = {**flatten(mapping), **values}
    for name, value in values.items():
        try:
            if isinstance(value, dict):
                _each({name: value} if value else None, {}, write)
            else:
                write(run, name, value)
        except Exception as error:  # noqa: BLE001 - as in `guard`, which is too slow for here
            run.fault(repr(name), error)


def result_name(name: str) -> str:
    """A result's name without the prefix that its column will have."""
    return re.sub(r"^eval[/_](?=.)", "", name)


def whole_step(step: Any) -> int:
    found = step if type(step) is int else number(step)
    if found % 1 or not -(2**63) <= found < 2**63:
        raise TfrunsError(f"The step {found!r} is not a 64-bit integer.")
    return int(found)


# Reports to other libraries, which their adapters pass on


def numbers_in(report: Mapping[Any, Any] | None) -> dict[str, float]:
    """The single numbers in a report, by their dotted names. Nothing else is copied or opened."""
    found = {}
    for name, value in flatten(report or {}).items():
        if hasattr(type(value), "__float__") and all(n == 1 for n in getattr(value, "shape", ())):
            with contextlib.suppress(TfrunsError):
                found[name] = number(value)
    return found


def note_points(run: Recorder, library: str, report: Mapping[Any, Any], step: Any) -> None:
    for name, value in numbers_in(report).items():
        run.scalar(name, value, None if step is None else whole_step(step), library)


def note_results(run: Recorder, report: Mapping[Any, Any]) -> None:
    """Record final results, except numbers that a trainer logged as points and only forwards."""
    numbers, known = numbers_in(report), run.memory.get("handed on", {})
    if results := {result_name(n): v for n, v in numbers.items() if known.get(n) != v}:
        run.first_point()
        run.note("evaluation", results)


def note_labels(run: Recorder, name: Any, tags: Iterable[Any], facts: Mapping[str, Any]) -> None:
    """Record the name, tags and properties of another tracker's run, as an import would."""
    labels = {"name": name and str(name), "tags": list(map(str, tags))}
    if given := {label: mask(value) for label, value in labels.items() if value}:
        run.note("labels", given)
    if facts:
        run.note("properties", facts)
