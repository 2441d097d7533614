"""The calls that a script makes. Outside a run they do nothing."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tfruns_py.common import flatten, number, plain
from tfruns_py.errors import TfrunsError
from tfruns_py.tracking.recorder import Recorder, current


def log_metrics(
    mapping: Mapping[str, Any] | None = None, /, *, step: int | None = None, **values: Any
) -> None:
    """Add a point to each named curve. Without `step`, each curve counts up from 0.

    Example:
        log_metrics({"Loss/train": loss}, val_acc=0.97, step=epoch)
    """

    def write(run: Recorder, name: str, value: Any) -> None:
        run.scalar(name, number(value), None if step is None else whole_step(step))

    _each(mapping, values, write)


def log_eval(mapping: Mapping[str, Any] | None = None, /, **values: Any) -> None:
    """Record final results, as `eval_<name>` columns. A name may have that prefix already.

    Example:
        log_eval(acc=0.985, loss=0.04)
    """

    def write(run: Recorder, name: str, value: Any) -> None:
        run.first_point()
        run.note("evaluation", {result_name(name): number(value)})

    _each(mapping, values, write)


def log_properties(mapping: Mapping[str, Any] | None = None, /, **values: Any) -> None:
    """Record other facts, as `prop_<name>` columns.

    Example:
        log_properties(dataset="digits", parameters=4810)
    """
    _each(mapping, values, lambda run, name, value: run.note("properties", {name: plain(value)}))


def run_dir() -> Path:
    """This run's directory, or the working directory outside a run.

    Example:
        torch.save(model.state_dict(), run_dir() / "model.pt")
    """
    run = current()
    return run.whole.paths.root if run else Path.cwd()


def is_run_active() -> bool:
    """Whether this code is being tracked.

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
    """Write the values one by one, so that a bad one costs neither the others nor the run."""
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
        raise TfrunsError(f"The step {found!r} is not a whole number of 64 bits.")
    return int(found)
