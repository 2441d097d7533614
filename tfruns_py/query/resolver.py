"""The one resolver: whatever names some runs, to their directories."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfruns_py.errors import ColumnError, QueryError, listed
from tfruns_py.query.execute import SHORTEST_ENDING, all_columns, all_ids, find_run_dirs, latest
from tfruns_py.query.language.expressions import Column, Filter, any_of
from tfruns_py.query.language.names import resolve_name
from tfruns_py.query.language.parser import parse_filter
from tfruns_py.query.language.query import Query, make_query
from tfruns_py.query.run import Run
from tfruns_py.store.folder import Store, StrPath, find_store, is_run, is_url, store_of
from tfruns_py.store.s3.mirror import mirror_of, url_of

#: A `Run`, a runs table or a slice or row of one, a filter, a string, a path, or a list of these.
Runs = Any

_LOOKS_LIKE_A_FILTER = re.compile(r"[<>`]|[=!]=| (in|is) ")


def resolve(
    runs: Runs,
    runs_dir: StrPath | None = None,
    *,
    log_folders: bool = False,
    archived: bool = False,
) -> list[Path]:
    """Each directory once, in the order given. An empty selection stays empty."""
    found: list[Path] = []
    for part in _parts(runs, runs_dir, archived):
        if isinstance(part, Filter):
            found += find_run_dirs(find_store(runs_dir), make_query(part, archived=archived))
        elif part.is_file():
            raise QueryError(f"{part} is a file. Name the folder that holds it.")
        elif log_folders or is_run(part):
            found.append(part)
        else:
            raise QueryError(f"{url_of(part) or part} is not a run directory.")
    return list(dict.fromkeys(found))


def resolve_query(
    selections: Sequence[Runs], runs_dir: StrPath | None = None, **options: Any
) -> tuple[Store, Query]:
    """For selections with `make_query`'s options: the named runs that pass all the filters."""
    archived = options.get("archived", False)
    filters, naming = _sorted_out(selections, runs_dir, archived)
    named = resolve(naming, runs_dir, archived=archived)
    places = {store_of(run_dir) for run_dir in named}
    if len(places) > 1:
        raise QueryError("These runs are in several stores, and a query works on one at a time.")
    store = find_store(runs_dir)
    if places:
        store, options["archived"] = places.pop()
    if naming:
        filters.append(Column("id").isin(run_dir.name for run_dir in named))
    return store, make_query(*filters, **options)


def narrow(
    selections: Sequence[Runs], runs_dir: StrPath | None = None, **options: Any
) -> list[Path]:
    """`resolve_query` for curves: log folders count too, and the default is the latest run."""
    if not _narrows(options):
        if not selections:
            return [latest(find_store(runs_dir)).run_dir]
        archived = options.get("archived", False)
        filters, naming = _sorted_out(selections, runs_dir, archived)
        if not filters:
            return resolve(naming, runs_dir, log_folders=True, archived=archived)
    return find_run_dirs(*resolve_query(selections, runs_dir, **options))


def is_query(selections: Sequence[Runs], runs_dir: StrPath | None = None, **options: Any) -> bool:
    """Whether these ask something of a store, and name no run."""
    filters, naming = _sorted_out(selections, runs_dir)
    return not naming and (bool(filters) or _narrows(options))


def _narrows(options: Mapping[str, Any]) -> bool:
    return any(options.get(name) is not None for name in ("order", "latest_n", "limit"))


def _sorted_out(
    selections: Sequence[Runs], runs_dir: StrPath | None, archived: bool = False
) -> tuple[list[Filter], list[Runs]]:
    """The selections that are nothing but filters, and the others."""
    filters, naming = [], []
    for selection in selections:
        parts = list(_parts(selection, runs_dir, archived))
        if parts and all(isinstance(part, Filter) for part in parts):
            filters.append(any_of(parts))
        else:
            naming.append(parts)
    return filters, naming


def _parts(runs: Runs, runs_dir: StrPath | None, archived: bool) -> Iterator[Any]:
    """Paths and filters."""
    if isinstance(runs, Filter):
        yield runs
    elif isinstance(runs, Run):
        store, was_archived = store_of(runs.run_dir)
        moved = store.folder(not was_archived) / runs.id  # if it has been cleaned or restored since
        yield moved if is_run(moved) and not is_run(runs.run_dir) else runs.run_dir
    elif isinstance(runs, str):
        yield from _from_text(runs, find_store(runs_dir), archived)
    elif isinstance(runs, os.PathLike):
        yield _path(runs)
    elif (rows := _rows(runs)) is not None:
        store = find_store(runs_dir)
        if store.url:
            all_ids(store, [], archived)  # which gives each run a folder in the mirror
        yield from (_from_row(row, store.folder(archived)) for row in rows)
    elif isinstance(runs, Iterable) and not isinstance(runs, bytes):
        for item in runs:
            yield from _parts(item, runs_dir, archived)
    else:
        raise QueryError(f"{runs!r} is not a run, a runs table, a filter, an id or a folder.")


def _rows(runs: Any) -> list[Mapping[str, Any]] | None:
    """The rows of a table, or a lone row. Recognised by shape, so as not to import pandas."""
    if hasattr(runs, "itertuples"):
        frame = (
            runs.reset_index() if runs.index.name in {"id", "run_dir"} - {*runs.columns} else runs
        )
        keys = [key for key in ("id", "run_dir") if key in frame.columns]
        if not keys and len(frame):
            raise QueryError("This table has neither an id nor a run_dir column. Keep one of them.")
        return list(frame[keys].to_dict("records"))
    if hasattr(runs, "_asdict"):
        return [runs._asdict()]
    is_row = hasattr(runs, "keys") and ("id" in runs.keys() or "run_dir" in runs.keys())  # noqa: SIM118
    return [runs] if is_row or isinstance(runs, Mapping) else None


def _from_row(row: Mapping[str, Any], folder: Path) -> Path:
    run_dir, run_id = row.get("run_dir"), row.get("id")
    if run_dir and is_run(Path(run_dir)):
        return _path(run_dir)
    if run_id and os.path.basename(str(run_id)) == run_id and is_run(folder / str(run_id)):
        return folder / str(run_id)
    raise QueryError(
        f"No run {run_dir or run_id!r} in {folder}. If it is in another store, pass runs_dir."
    )


def _from_text(text: str, store: Store, archived: bool) -> list[Path] | list[Filter]:
    if not text.strip():
        raise QueryError(
            "An empty string selects no run. Give an id, a name, a folder or a filter."
        )
    if is_url(text):
        return [_path(text)]
    if os.path.basename(text) == text and is_run(store.folder(archived) / text):
        return [store.folder(archived) / text]
    if named := find_run_dirs(store, make_query(Column("name") == text, archived=archived)):
        return named
    if os.path.exists(os.path.expanduser(text)):
        return [_path(text)]
    is_filter = _LOOKS_LIKE_A_FILTER.search(text)
    if not is_filter and ("/" in text or os.sep in text):
        return [_path(text)]
    if not is_filter and len(text) >= SHORTEST_ENDING:
        ids = sorted(run_id for run_id in all_ids(store, [text], archived) if run_id.endswith(text))
        if len(ids) > 1:
            raise QueryError(f"Several ids end in {text!r}: {listed(ids)}. Give more of one.")
        if ids:
            return [store.folder(archived) / ids[0]]
    return [_filter(text, store, archived)]


def _filter(text: str, store: Store, archived: bool) -> Filter:
    """The last thing that a string can be, so a lone word that is no column gets a wider error."""
    if not re.fullmatch(r"[\w.-]+", text):
        return parse_filter(text)
    try:
        resolve_name(text, all_columns(store, archived))
    except ColumnError:
        raise QueryError(
            f"No run in {store.url or store.folder(archived)} has the id or name {text!r}. To"
            f' select by tag, write "{text!r} in tags".'
        ) from None
    return Column(text)


def _path(path: StrPath) -> Path:
    if is_url(path):
        return mirror_of(path, "logs")
    # The last part stays as it is: a link to a run, in a store, is a run of that store.
    absolute = Path(os.path.abspath(os.path.expanduser(path)))
    return absolute.parent.resolve() / absolute.name
