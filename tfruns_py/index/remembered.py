"""Remembers numbers that take long to compute from a run, such as a point of a curve.

They are cells like any other, in fields that have no name. A run that changes keeps only the cells
of its new row, so nothing here can be out of date.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import TypeVar

from sqlalchemy import Connection, delete, insert, select

from tfruns_py.index.database import is_sqlite, transaction
from tfruns_py.index.schema import cells, fields, runs
from tfruns_py.rundir import cell

#: How many meanings one query may have remembered. A folder keeps as many again of earlier ones.
MOST_REMEMBERED = 100
_BATCH, _TRIES = 1000, 3
_NO_NAME = '""'
T = TypeVar("T")
#: A run's id and fingerprint, and its number or None for each meaning.
Computed = tuple[tuple[str, str], Mapping[str, float | None]]


class NotRemembered(Exception):
    """Raised by a reader that lacks some numbers. They are computed as `values` is iterated."""

    def __init__(self, values: Iterable[Computed]) -> None:
        self.values = iter(values)


def remembered_field(meaning: str) -> tuple[str, str]:
    """The name and part of the field for the numbers that mean this."""
    return "", hashlib.sha256(meaning.encode()).hexdigest()


def read_remembering(
    connection: Connection, folder: int, read: Callable[[Connection, int], T]
) -> T:
    """Call `read` until it lacks nothing. No lock is held while the numbers are computed.

    Only if other processes keep replacing the runs meanwhile are they made to wait for those few.
    """
    for _ in range(_TRIES):
        try:
            with transaction(connection):
                return read(connection, folder)
        except NotRemembered as lack:
            values = lack.values
        while batch := list(islice(values, _BATCH)):
            with transaction(connection, write=True):
                _remember(connection, folder, batch)
    with transaction(connection, write=True):
        while True:
            try:
                return read(connection, folder)
            except NotRemembered as lack:
                while batch := list(islice(lack.values, _BATCH)):
                    _remember(connection, folder, batch)


def _remember(connection: Connection, folder: int, batch: list[Computed]) -> None:
    """Store the numbers of those runs that are still as they were."""
    is_chosen = runs.c.folder == folder, runs.c.id.in_([run_id for (run_id, _), _ in batch])
    now = connection.execute(select(runs.c.id, runs.c.fingerprint, runs.c.pk).where(*is_chosen))
    run_keys = {(run.id, run.fingerprint): run.pk for run in now}
    keys = _fields(connection, folder, batch[0][1])
    rows = [
        {"field": keys[meaning], "run": run_keys[version], **cell(value)._asdict()}
        for version, values in batch
        for meaning, value in values.items()
        if version in run_keys
    ]
    is_own = cells.c.field.in_(keys.values()), cells.c.run.in_(run_keys.values())
    connection.execute(delete(cells).where(*is_own))
    if rows:
        connection.execute(insert(cells), rows)
    if len(batch) == _BATCH and not is_sqlite(connection):
        connection.exec_driver_sql("ANALYZE cells")


def _fields(connection: Connection, folder: int, meanings: Iterable[str]) -> dict[str, int]:
    """The field for each meaning, made if need be. The oldest of the others make room."""
    parts = {meaning: remembered_field(meaning)[1] for meaning in meanings}
    own = {"folder": folder, "name": _NO_NAME}
    newest_first = select(fields.c.part, fields.c.pk).filter_by(**own).order_by(fields.c.pk.desc())
    keys = dict(connection.execute(newest_first).all())
    if old := [key for part, key in keys.items() if part not in parts.values()][MOST_REMEMBERED:]:
        connection.execute(delete(cells).where(cells.c.field.in_(old)))
        connection.execute(delete(fields).where(fields.c.pk.in_(old)))
    if new := [{**own, "part": part} for part in parts.values() if part not in keys]:
        connection.execute(insert(fields), new)
        keys = dict(connection.execute(newest_first).all())
    return {meaning: keys[part] for meaning, part in parts.items()}
