"""Reads and writes runs' rows and cells. To write, the caller must hold a write transaction.

The index also caches numbers that are slow to compute from a run, such as a point of a curve. They
are ordinary cells, in fields with an empty name. When a run changes, it keeps only the cells of its
new row, so a cached number is never out of date.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import filterfalse, islice
from operator import itemgetter
from typing import Any, TypeVar

from sqlalchemy import Connection, Row, bindparam, delete, exists, func, insert, select, update

from tfruns_py.index.database import is_sqlite, transaction
from tfruns_py.index.schema import cells, fields, folders, runs, shapes
from tfruns_py.rundir import IndexedRun, cell

#: How many cached formulas one query may use. A folder keeps as many from earlier queries too.
MOST_CACHED = 100
_BATCH, _TRIES = 1000, 3
T = TypeVar("T")
#: A run's id and fingerprint, and its value for each formula.
Computed = tuple[tuple[str, str], Mapping[str, float | None]]
_WORTH_ANALYZING = 100
_LONGEST_FIELD_NAME = 2000  # PostgreSQL cannot index a row of over 2,704 bytes
# These statements are built once, since building takes longer than running them.
_FOLDER = select(folders).where(folders.c.name == bindparam("name"))
_FIELDS = select(fields).where(fields.c.folder == bindparam("folder"))
_KEYS: Any = bindparam("keys", expanding=True)
_IS_NAMED = runs.c.folder == bindparam("folder"), runs.c.id.in_(_KEYS)
_STORED = select(runs.c.id, runs.c.pk, runs.c.fingerprint).where(*_IS_NAMED)
_SCANS = select(runs.c.id, runs.c.fingerprint, runs.c.scans, runs.c.waiting)
_UNSETTLED = _SCANS.where(runs.c.folder == bindparam("folder"), runs.c.is_settled.is_(False))
_CELLS = select(cells).where(cells.c.run.in_(_KEYS))
_UPDATE = update(runs).where(runs.c.pk == bindparam("key"))
_DROP_CELL = delete(cells).where(*(part == bindparam(part.name) for part in cells.c))
_DROP_UNUSED = delete(fields).where(
    fields.c.folder == bindparam("folder"), ~exists().where(cells.c.field == fields.c.pk)
)
_SHAPES = select(shapes).where(shapes.c.digest.in_(bindparam("keys", literal_execute=True)))
_DROP_SHAPES = delete(shapes).where(~exists().where(runs.c.shape == shapes.c.digest))
#: A run's column names as JSON. If they are lost it is "", which fails to parse and shows the
#: damage.
NAMES = func.coalesce(
    select(shapes.c.names).where(shapes.c.digest == runs.c.shape).scalar_subquery(), ""
)
_field_name = lru_cache(maxsize=8192)(json.loads)


def find_folder(connection: Connection, name: str) -> Row[Any] | None:
    return connection.execute(_FOLDER, {"name": name}).first()


def ensure_folder(connection: Connection, name: str) -> Row[Any]:
    while not (folder := find_folder(connection, name)):
        connection.execute(insert(folders).values(name=name, bookmark="", other_names="[]"))
    return folder


def field_keys(connection: Connection, folder: int) -> dict[tuple[str, str], int]:
    found = connection.execute(_FIELDS, {"folder": folder})
    return {(_whole_name(connection, pk, name), part): pk for pk, _, name, part in found.all()}


def unsettled(connection: Connection, folder: int) -> Sequence[Any]:
    """Return the id, fingerprint, scans and `waiting` of each run that may change unannounced."""
    return connection.execute(_UNSETTLED, {"folder": folder}).all()


def stored_runs(connection: Connection, folder: int, ids: Collection[str]) -> dict[str, Row[Any]]:
    """Return the key and fingerprint of each of these runs that is in the index, by id."""
    found = connection.execute(_STORED, {"folder": folder, "keys": list(ids)}).all() if ids else ()
    return {run[0]: run for run in found}


def names_of(connection: Connection, wanted: Collection[int]) -> dict[int, str]:
    """Return the column names, as JSON, of each of these shapes."""
    return dict(connection.execute(_SHAPES, {"keys": list(wanted)}).all())


def put_runs(connection: Connection, folder: int, changed: Sequence[IndexedRun]) -> None:
    """Insert or update runs. For an existing run, only the cells that differ are written."""
    if not changed:
        return
    if is_sqlite(connection):  # 32 MB, so that most batches block readers only to commit
        connection.exec_driver_sql("PRAGMA cache_size=-32768")
    rows = {run.row["id"]: run.row for run in changed}
    names = {run.row["shape"]: run.names for run in changed}
    if unknown := names.keys() - names_of(connection, names):
        connection.execute(insert(shapes), [{"digest": s, "names": names[s]} for s in unknown])
    stored, before = stored_runs(connection, folder, rows), set[Any]()
    if stored:
        connection.execute(_UPDATE, [{**rows[name], "key": run.pk} for name, run in stored.items()])
        found = connection.execute(_CELLS, {"keys": [run.pk for run in stored.values()]})
        before = set(map(tuple, found.all()))
    if new := rows.keys() - stored.keys():
        # RETURNING is not used, since SQLite has it only from 3.35.
        connection.execute(insert(runs), [{**rows[n], "folder": folder} for n in sorted(new)])
        stored |= stored_runs(connection, folder, new)
    keys = _ensure_fields(connection, folder, {c[:2] for run in changed for c in run.cells})
    now = [
        (keys[name, part], kind, number, text, key)
        for run in changed
        for key in [stored[run.row["id"]].pk]
        for name, part, kind, number, text in run.cells
    ]
    if outdated := before.difference(now):
        connection.execute(
            _DROP_CELL, [dict(zip(cells.c.keys(), c, strict=True)) for c in outdated]
        )
    if added := sorted(filterfalse(before.__contains__, now), key=itemgetter(0)):
        # Sorted by field, so each page is written once. Tuples go straight to the driver, for
        # speed.
        marks = ", ".join(["?" if is_sqlite(connection) else "%s"] * len(cells.c))
        connection.exec_driver_sql(f"INSERT INTO {cells.name} VALUES ({marks})", added)
    if outdated:
        connection.execute(_DROP_UNUSED, {"folder": folder})
    if len(changed) >= _WORTH_ANALYZING and not is_sqlite(connection):
        connection.exec_driver_sql("ANALYZE runs, fields, cells")


def drop_runs(connection: Connection, folder: int, ids: Collection[str]) -> None:
    """Remove these runs, and the columns that no other run has."""
    if keys := [run.pk for run in stored_runs(connection, folder, ids).values()]:
        connection.execute(delete(cells).where(cells.c.run.in_(keys)))
        connection.execute(delete(runs).where(runs.c.pk.in_(keys)))
        connection.execute(_DROP_UNUSED, {"folder": folder})
        connection.execute(_DROP_SHAPES)


def _ensure_fields(
    connection: Connection, folder: int, wanted: set[tuple[str, str]]
) -> dict[tuple[str, str], int]:
    def stored_keys() -> dict[tuple[str, str], int]:
        return {(f.name, f.part): f.pk for f in connection.execute(_FIELDS, {"folder": folder})}

    keys = stored_keys()
    stored = {(name, part): (_stored_name(name), part) for name, part in wanted}
    if new := {*stored.values()} - keys.keys():
        connection.execute(
            insert(fields), [{"folder": folder, "name": n, "part": p} for n, p in new]
        )
        keys = stored_keys()
    return {field: keys[as_stored] for field, as_stored in stored.items()}


def _stored_name(name: str) -> str:
    """Return a column's name as `fields` stores it: as JSON, or as a hash if that is too long."""
    text = json.dumps(name)
    return text if len(text) <= _LONGEST_FIELD_NAME else hashlib.sha256(text.encode()).hexdigest()


def _whole_name(connection: Connection, field: int, stored: str) -> str:
    if stored.startswith('"'):
        return str(_field_name(stored))
    any_run = (
        select(NAMES)
        .select_from(runs)
        .join(cells, cells.c.run == runs.c.pk)
        .where(cells.c.field == field)
    )
    names: list[str] = json.loads(connection.scalar(any_run.limit(1)) or "")
    return next(name for name in names if _stored_name(name) == stored)


class NotCached(Exception):
    """Raised by a reader that needs uncached numbers. Iterating `values` computes them."""

    def __init__(self, values: Iterable[Computed]) -> None:
        self.values = iter(values)


def cache_field(formula: str) -> tuple[str, str]:
    """Return the name and part of the field that caches this formula's values."""
    return "", hashlib.sha256(formula.encode()).hexdigest()


def read_with_cache(connection: Connection, folder: int, read: Callable[[Connection, int], T]) -> T:
    """Call `read`, and cache the numbers that it lacks, until it succeeds.

    They are computed with no lock held. Only if other processes keep changing the runs is the write
    lock taken for the last few.
    """
    for _ in range(_TRIES):
        try:
            with transaction(connection):
                return read(connection, folder)
        except NotCached as missing:
            values = missing.values
        while batch := list(islice(values, _BATCH)):
            with transaction(connection, write=True):
                _cache_values(connection, folder, batch)
    with transaction(connection, write=True):
        while True:
            try:
                return read(connection, folder)
            except NotCached as missing:
                while batch := list(islice(missing.values, _BATCH)):
                    _cache_values(connection, folder, batch)


def _cache_values(connection: Connection, folder: int, batch: list[Computed]) -> None:
    """Store the computed numbers of the runs that have not changed meanwhile."""
    stored = stored_runs(connection, folder, [run_id for (run_id, _), _ in batch])
    run_keys = {(run.id, run.fingerprint): run.pk for run in stored.values()}
    keys = _cache_fields(connection, folder, batch[0][1])
    rows = [
        {"field": keys[formula], "run": run_keys[version], **cell(value)._asdict()}
        for version, values in batch
        for formula, value in values.items()
        if version in run_keys
    ]
    is_own = cells.c.field.in_(keys.values()), cells.c.run.in_(run_keys.values())
    connection.execute(delete(cells).where(*is_own))
    if rows:
        connection.execute(insert(cells), rows)
    if len(batch) == _BATCH and not is_sqlite(connection):
        connection.exec_driver_sql("ANALYZE cells")


def _cache_fields(connection: Connection, folder: int, formulas: Iterable[str]) -> dict[str, int]:
    """Return the field of each formula, created if needed. The oldest other ones are evicted."""
    wanted = {formula: cache_field(formula) for formula in formulas}
    keys = _ensure_fields(connection, folder, set(wanted.values()))
    unnamed = select(fields.c.pk).filter_by(folder=folder, name=_stored_name(""))
    others = unnamed.where(fields.c.pk.not_in(keys.values())).order_by(fields.c.pk.desc())
    if old := connection.scalars(others).all()[MOST_CACHED:]:
        connection.execute(delete(cells).where(cells.c.field.in_(old)))
        connection.execute(delete(fields).where(fields.c.pk.in_(old)))
    return {formula: keys[field] for formula, field in wanted.items()}
