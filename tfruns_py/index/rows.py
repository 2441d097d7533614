"""Writing and removing runs' rows. The caller holds a write transaction."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, exists, insert, select

from tfruns_py.index.database import is_sqlite
from tfruns_py.index.schema import cells, fields, folders, runs
from tfruns_py.rundir import (
    TIME,
    TIME_COLUMNS,
    Cell,
    Scans,
    State,
    Summary,
    cell,
    dump_scans,
    load_scans,
)

_WORTH_ANALYZING = 100
_LONGEST_FIELD_NAME = 2000  # PostgreSQL cannot index a row of over 2,704 bytes
_FOLDER = select(folders).where(folders.c.name == bindparam("name"))
_FIELDS = select(fields).where(fields.c.folder == bindparam("folder"))
_field_name = lru_cache(maxsize=8192)(json.loads)
_compact = json.JSONEncoder(separators=(",", ":")).encode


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


def saved_scans(connection: Connection, folder: int, ids: Collection[str]) -> dict[str, Scans]:
    found = select(runs.c.id, runs.c.scans).where(runs.c.folder == folder, runs.c.id.in_(ids))
    return {run.id: load_scans(run.scans) for run in connection.execute(found)}


def put_runs(
    connection: Connection,
    folder: int,
    read: Sequence[tuple[State, Summary]],
    scans: Mapping[str, Scans],
) -> None:
    if not read:
        return
    if is_sqlite(connection):  # up to 512 MB, so that a batch is written once, not page by page
        connection.exec_driver_sql("PRAGMA cache_size=-524288")
    drop_runs(connection, folder, [state.paths.id for state, _ in read])
    rows = [_row(folder, state, summary, scans.get(state.paths.id)) for state, summary in read]
    connection.execute(insert(runs), rows)  # with no RETURNING, which SQLite has only from 3.35
    added = runs.c.folder == folder, runs.c.id.in_([state.paths.id for state, _ in read])
    run_keys = {r.id: r.pk for r in connection.execute(select(runs.c.id, runs.c.pk).where(*added))}
    found = defaultdict(list)
    for state, summary in read:
        run = run_keys[state.paths.id]
        for key, value in _cells_of(summary):
            found[key].append((*value, run))
    keys = field_keys(connection, folder)
    if new := found.keys() - keys.keys():
        connection.execute(
            insert(fields), [{"folder": folder, "name": _stored(n), "part": p} for n, p in new]
        )
        made = {(f.name, f.part): f.pk for f in connection.execute(_FIELDS, {"folder": folder})}
        keys |= {(name, part): made[_stored(name), part] for name, part in new}
    # Tuples go straight to the driver, which halves the time of a rebuild.
    marks = ", ".join(["?" if is_sqlite(connection) else "%s"] * len(cells.c))
    statement = f"INSERT INTO {cells.name} VALUES ({marks})"
    connection.exec_driver_sql(statement, [(keys[key], *c) for key in found for c in found[key]])
    if len(read) >= _WORTH_ANALYZING and not is_sqlite(connection):
        connection.exec_driver_sql("ANALYZE runs, fields, cells")


def drop_runs(connection: Connection, folder: int, ids: Collection[str]) -> None:
    """Remove these runs, and the columns that no other run has."""
    if not ids:
        return
    chosen = (runs.c.folder == folder) & (runs.c.id == bindparam("chosen"))
    each = [{"chosen": run_id} for run_id in ids]
    run = select(runs.c.pk).where(chosen).scalar_subquery()
    connection.execute(delete(cells).where(cells.c.run == run), each)
    connection.execute(delete(runs).where(chosen), each)
    connection.execute(delete(fields).where(~exists().where(cells.c.field == fields.c.pk)))


def summary_from(names: str, row: str, details: str) -> Summary:
    values = dict(zip(json.loads(names), json.loads(row), strict=True))
    return Summary(values, **json.loads(details))


def columns_from(names: Sequence[str], rows: Sequence[str]) -> dict[str, list[Any]]:
    """Many runs' rows as columns, with None where a run has no value."""
    places = defaultdict(list)
    for place, shape in enumerate(names):
        places[shape].append(place)
    columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(rows))
    for shape, own in places.items():
        values = json.loads(f"[{','.join([rows[place] for place in own])}]")  # quicker in one piece
        for name, column in zip(json.loads(shape), zip(*values, strict=True), strict=True):
            if len(own) == len(rows):
                columns[name] = list(column)
            else:
                for place, value in zip(own, column, strict=True):
                    columns[name][place] = value
    return dict(columns)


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


def _row(folder: int, state: State, summary: Summary, scans: Scans | None) -> dict[str, Any]:
    return {
        "folder": folder,
        "id": state.paths.id,
        "start": summary.row.get("start", 0),
        "is_settled": state.is_settled,
        "fingerprint": state.fingerprint,
        "scans": dump_scans(scans) if scans and not state.is_settled else None,
        "names": _compact(list(summary.row)),
        "row": _compact(list(summary.row.values())),
        "details": _compact({key: v for key, v in vars(summary).items() if key != "row"}),
    }


def _cells_of(summary: Summary) -> Iterator[tuple[tuple[str, str], Cell]]:
    """Each of a run's cells, after the name and part of its field."""
    for name, value in summary.row.items():
        yield (name, "value"), Cell(TIME, value) if name in TIME_COLUMNS else cell(value)
        if isinstance(value, list):
            for item in {cell(item) for item in value}:
                yield (name, "item"), item
    for name, extremes in summary.extremes.items():
        for part, value in extremes.items():
            yield (name, part), cell(value)
