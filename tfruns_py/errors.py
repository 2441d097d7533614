"""The errors that we raise, and the pieces of their messages."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfruns_py.query import Run


_PACKAGES = {
    "sklearn": "scikit-learn",
    "psycopg": "'psycopg[binary]'",
    "s3fs": "'s3fs>=2025.5'",
}


class TfrunsError(Exception):
    """The base class of all errors from tfruns_py."""


class FlagError(TfrunsError):
    """A flag is undeclared or has an unusable value, or a flags file cannot be read."""


class QueryError(TfrunsError):
    """A filter, an order or a selection of runs is not valid."""


class ColumnError(QueryError, LookupError):
    """A name in a query fits no column, or several. It is a kind of `QueryError`."""


class StoreError(TfrunsError):
    """The store or its index cannot be used."""


class BoardError(TfrunsError):
    """TensorBoard has nothing to show, or did not start."""


class SlurmError(TfrunsError):
    """Slurm is not installed, or refused the job."""


class ExportError(TfrunsError):
    """A table cannot be written where or how it was asked for."""


class RunFailed(TfrunsError):
    """The script did not complete. The attribute `run` has its run."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run = run

    def __str__(self) -> str:
        return f"Run {self.run.id} {self.run.status}: {self.run['error_message']}"


class TfrunsWarning(UserWarning):
    """Something went wrong, but the work could continue."""


def listed(names: Iterable[str], most: int = 20) -> str:
    """Names for a message: `'a', 'b' and 3 more`."""
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def suggestion(name: str, choices: Iterable[str]) -> str:
    """The sentence that follows `No such name.`: the nearest choice, or all of them."""
    from difflib import get_close_matches

    choices = list(choices)
    lowered = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(name.lower(), lowered, n=1):
        return f"Did you mean {lowered[close[0]]!r}?"
    return f"The choices are {listed(choices)}." if choices else "There are none."


def require(module: str, extra: str, what: str, error: type[TfrunsError] = TfrunsError) -> None:
    """Raise `error`, with the command to install it, if an optional dependency is missing."""
    from importlib.util import find_spec

    if not getattr(find_spec(module), "origin", None):  # a plain folder, like wandb/, has none
        command = f"pip install {_PACKAGES.get(module, module)}"
        raise error(f"{what} needs {module}, from the '{extra}' extra. Run: {command}")
