"""Writing and removing runs' rows. The caller holds a write transaction."""

import hashlib
import json
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import filterfalse
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, exists, insert, select, update

from tfruns_py.index.database import is_sqlite
from tfruns_py.index.schema import cells, fields, folders, runs
from tfruns_py.rundir import Entry

_WORTH_ANALYZING = 100
_LONGEST_FIELD_NAME = 2000  # PostgreSQL cannot index a row of over 2,704 bytes
# These are built once, since that takes longer than to run them.
_FOLDER = select(folders).where(folders.c.name == bindparam("name"))
_FIELDS = select(fields).where(fields.c.folder == bindparam("folder"))
_KEYS: Any = bindparam("keys", expanding=True)
_IS_NAMED = runs.c.folder == bindparam("folder"), runs.c.id.in_(_KEYS)
_STORED = select(runs.c.id, runs.c.pk, runs.c.fingerprint).where(*_IS_NAMED)
_SCANS = select(runs.c.id, runs.c.fingerprint, runs.c.scans)
_UNSETTLED = _SCANS.where(runs.c.folder == bindparam("folder"), runs.c.is_settled.is_(False))
_CELLS = select(cells).where(cells.c.run.in_(_KEYS))
_UPDATE = update(runs).where(runs.c.pk == bindparam("key"))
_DROP_CELL = delete(cells).where(*(part == bindparam(part.name) for part in cells.c))
_DROP_UNUSED = delete(fields).where(
    fields.c.folder == bindparam("folder"), ~exists().where(cells.c.field == fields.c.pk)
)
_field_name = lru_cache(maxsize=8192)(json.loads)


def find_folder(connection: Connection, name: str) -> Row[Any] | None:
    return connection.execute(_FOLDER, {"name": name}).first()


def ensure_folder(connection: Connection, name: str) -> int:
    if folder := find_folder(connection, name):
        return int(folder.pk)
    new = insert(folders).values(name=name, bookmark="", other_names="[]")
    connection.execute(new)
    return ensure_folder(connection, name)


def field_keys(connection: Connection, folder: int) -> dict[tuple[str, str], int]:
    found = connection.execute(_FIELDS, {"folder": folder})
    return {(_whole_name(connection, pk, name), part): pk for pk, _, name, part in found.all()}


def unsettled(connection: Connection, folder: int) -> Sequence[Any]:
    """The id, fingerprint and scans of each run that may change unannounced."""
    return connection.execute(_UNSETTLED, {"folder": folder}).all()


def stored_runs(connection: Connection, folder: int, ids: Collection[str]) -> dict[str, Row[Any]]:
    """The key and fingerprint of each of these runs that the index has."""
    found = connection.execute(_STORED, {"folder": folder, "keys": list(ids)}).all() if ids else ()
    return {run[0]: run for run in found}


def put_runs(connection: Connection, folder: int, entries: Sequence[Entry]) -> None:
    """Of a run that is there already, only the cells that differ are written."""
    if not entries:
        return
    if is_sqlite(connection):  # up to 32 MB, so that most batches lock readers out only to commit
        connection.exec_driver_sql("PRAGMA cache_size=-32768")
    rows = {entry.row["id"]: entry.row for entry in entries}
    stored, before = stored_runs(connection, folder, rows), set[Any]()
    if stored:
        connection.execute(_UPDATE, [{**rows[name], "key": run.pk} for name, run in stored.items()])
        found = connection.execute(_CELLS, {"keys": [run.pk for run in stored.values()]})
        before = set(map(tuple, found.all()))
    if new := rows.keys() - stored.keys():
        # With no RETURNING, which SQLite has only from 3.35.
        connection.execute(insert(runs), [{**rows[n], "folder": folder} for n in sorted(new)])
        stored |= stored_runs(connection, folder, new)
    keys = _ensure_fields(connection, folder, {c[:2] for entry in entries for c in entry.cells})
    now = [
        (keys[name, part], kind, number, text, run)
        for entry in entries
        for run in [stored[entry.row["id"]].pk]
        for name, part, kind, number, text in entry.cells
    ]
    if outdated := before.difference(now):
        connection.execute(
            _DROP_CELL, [dict(zip(cells.c.keys(), c, strict=True)) for c in outdated]
        )
    if added := sorted(filterfalse(before.__contains__, now), key=itemgetter(0)):
        # Field by field, each page is written once. Tuples go straight to the driver, for speed.
        marks = ", ".join(["?" if is_sqlite(connection) else "%s"] * len(cells.c))
        connection.exec_driver_sql(f"INSERT INTO {cells.name} VALUES ({marks})", added)
    if outdated:
        connection.execute(_DROP_UNUSED, {"folder": folder})
    if len(entries) >= _WORTH_ANALYZING and not is_sqlite(connection):
        connection.exec_driver_sql("ANALYZE runs, fields, cells")


def drop_runs(connection: Connection, folder: int, ids: Collection[str]) -> None:
    """Remove these runs, and the columns that no other run has."""
    if keys := [run.pk for run in stored_runs(connection, folder, ids).values()]:
        connection.execute(delete(cells).where(cells.c.run.in_(keys)))
        connection.execute(delete(runs).where(runs.c.pk.in_(keys)))
        connection.execute(_DROP_UNUSED, {"folder": folder})


def _ensure_fields(
    connection: Connection, folder: int, wanted: set[tuple[str, str]]
) -> dict[tuple[str, str], int]:
    def stored_keys() -> dict[tuple[str, str], int]:
        return {(f.name, f.part): f.pk for f in connection.execute(_FIELDS, {"folder": folder})}

    keys, stored = stored_keys(), {(name, part): (_stored(name), part) for name, part in wanted}
    if new := {*stored.values()} - keys.keys():
        connection.execute(
            insert(fields), [{"folder": folder, "name": n, "part": p} for n, p in new]
        )
        keys = stored_keys()
    return {field: keys[as_stored] for field, as_stored in stored.items()}


def _stored(name: str) -> str:
    """A column's name as its field has it: in JSON or, if that is too long, as a digest."""
    text = json.dumps(name)
    return text if len(text) <= _LONGEST_FIELD_NAME else hashlib.sha256(text.encode()).hexdigest()


def _whole_name(connection: Connection, field: int, stored: str) -> str:
    if stored.startswith('"'):
        return str(_field_name(stored))
    any_run = (
        select(runs.c.names).join(cells, cells.c.run == runs.c.pk).where(cells.c.field == field)
    )
    names: list[str] = json.loads(connection.scalar(any_run.limit(1)) or "")
    return next(name for name in names if _stored(name) == stored)
