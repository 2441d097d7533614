"""Selects runs. The library, the command line and the board all do so through this module.

`select` makes a `Selection` from whatever a user may give: ids, names, folders, tables and filters.
The public functions `latest_run`, `run_info` and `history` are built on it.
"""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tfruns_py.common import StrPath
from tfruns_py.display import counted
from tfruns_py.errors import ColumnError, QueryError
from tfruns_py.query.arguments import OrderBy, Query, as_columns, make_query
from tfruns_py.query.curves import curves_of, history_table
from tfruns_py.query.expressions import (
    MAX_VALUES,
    AllOf,
    Column,
    Filter,
    all_of,
    any_of,
    check_size,
    marks_as_letters,
    of_curves_in,
)
from tfruns_py.query.names import id_ending_in, resolve_all, resolve_name
from tfruns_py.query.parser import parse_filter, spell
from tfruns_py.query.run import Run, read_run, value_of
from tfruns_py.query.table import Answer, Table, table_of, to_frame
from tfruns_py.rundir import abandoned_runs, is_run
from tfruns_py.store import (
    Store,
    find_store,
    is_archived,
    is_url,
    local_folder,
    location_of,
    say_found,
    say_left_alone,
    store_above,
    store_of,
)

if TYPE_CHECKING:
    import pandas as pd

    from tfruns_py.query.index_reader import IndexReader

T = TypeVar("T")
#: A `Run`, a runs table or a slice or row of one, a filter, a string, a path, or a list of these.
Runs = Any
_LOOKS_LIKE_A_FILTER = re.compile(r"[<>`]|[=!]=| (in|is) ")


@dataclass(frozen=True, eq=False)
class Selection:
    """The runs that pass a query, among all runs of a store or among the `named` runs.

    Each method reads the store again. If the query has no condition, order or limit, named runs
    keep their order and may be in several stores.
    """

    store: Store
    query: Query = field(default_factory=make_query)
    #: Run directories and log folders.
    named: Sequence[Path] | None = None

    @property
    def follows_store(self) -> bool:
        """Whether no run is named, so that the selection changes as the store does."""
        return self.named is None

    def or_latest(self) -> "Selection":
        """Return this selection or, if it has no names, filter, order or limit, the latest run."""
        if not self.follows_store or self.query.narrows:
            return self
        if found := replace(self, query=replace(self.query, limit=1)).folders():
            return replace(self, named=found)
        advice = " Start one with `tfruns train`." * (not self.query.archived)
        raise QueryError(f"There are no runs in {self.store.name(self.query.archived)}.{advice}")

    def folders(self) -> list[Path]:
        """Return the selected run directories and log folders, without duplicates."""
        if self.named is not None and not self.query.narrows:
            return list(self.named)
        return self._ask(lambda index, query: index.run_dirs(query)) or []

    def run_dirs(self) -> list[Path]:
        """Like `folders`, but raise `QueryError` for a log folder."""
        for folder in filterfalse(is_run, self.named or ()):
            raise QueryError(f"{location_of(folder)} is not a run directory.")
        return self.folders()

    def runs(self, columns: Sequence[Column] = ()) -> list[Run]:
        if self.named is not None and not self.query.narrows:
            return load_runs(self.run_dirs())
        return self._ask(lambda index, query: index.runs(query, columns)) or []

    def one(self) -> Run:
        if len(found := self.run_dirs()) != 1:
            raise QueryError(f"That selects {len(found)} runs, and just one is needed.")
        return load_runs(found)[0]

    def count(self, columns: Sequence[Column] = ()) -> int:
        """Count the selected runs. `columns` may name expressions that the query uses."""
        return self._ask(lambda index, query: index.count(query, columns)) or 0

    def answer(
        self, columns: Sequence[Column] = (), skip: int = 0, most: int | None = None
    ) -> Answer:
        """Return the runs table, or one page of it.

        `columns` go into `Answer.wanted`. They may be expressions, or patterns like `flag_*`.
        """
        found = self._ask(lambda index, query: index.answer(query, columns, skip, most))
        return found or Answer(table_of([]), {"id": []})

    def why_empty(self, columns: Sequence[Column] = ()) -> str:
        """Return a sentence on which condition removed the last runs. Empty if none did."""
        where, passed = self.query.where, list[Filter]()

        def count(*parts: Filter) -> int:
            query = replace(self.query, where=all_of(parts), order=[], limit=None, per=())
            return replace(self, query=query).count(columns)

        with warnings.catch_warnings(action="ignore"):  # the query has warned already
            left = count()
            for part in (where.parts if isinstance(where, AllOf) else [where]) if left else []:
                if not (now := count(*passed, part)):
                    before = f" left by {spell(all_of(passed))}" if passed else ""
                    return (
                        f"The condition {spell(part)} removed the {counted(left, 'run')}{before}."
                    )
                left, passed = now, [*passed, part]
        return ""

    def limited(self, limit: int | None) -> "Selection":
        """Return the selection with this overall limit, in place of its `limit` and `per`."""
        return replace(self, query=replace(self.query, limit=limit, per=()))

    def all_columns(self) -> set[str]:
        """Return the columns of all runs in the store, selected or not."""
        return self._ask(lambda index, _: index.columns) or set()

    def all_ids(self, ending_like: Collection[str] | None = None) -> list[str]:
        """Return the store's ids: all, or at least those that end like one of `ending_like`."""
        return self._ask(lambda index, _: index.ids(ending_like)) or []

    def _ask(self, read: Callable[["IndexReader", Query], T]) -> T | None:
        """Call `read` on the index, with named runs as one more condition. Imports SQLAlchemy."""
        from tfruns_py.query.index_reader import with_reader

        store, query = self.store, self.query
        if self.named is not None:
            named = Selection(store, named=self.named).run_dirs()
            if len({run_dir.parent for run_dir in named}) > 1:
                raise QueryError(
                    "These runs are in several stores, and a query works on one at a time."
                )
            where = query.where & Column("id").isin(run_dir.name for run_dir in named)
            check_size(where)
            query = replace(query, where=where, archived=any(map(is_archived, named[:1])))
        if abandoned_runs(store.root):
            from tfruns_py.collect import gather_abandoned

            gather_abandoned(store)
        return with_reader(store, query.archived, lambda index: read(index, query))


def load_runs(run_dirs: Sequence[Path]) -> list[Run]:
    """Load runs from their store's index, or directly from disk if they have none."""
    loaded = {run.run_dir: run for selection in indexed(run_dirs) for run in selection.runs()}
    return [loaded.get(run_dir) or read_run(run_dir) for run_dir in run_dirs]


def indexed(run_dirs: Sequence[Path]) -> Iterator[Selection]:
    """Yield selections that together cover those of these runs whose store has an index."""
    from tfruns_py.index import has_index

    by_folder = defaultdict(list)
    for run_dir in run_dirs:
        by_folder[run_dir.parent].append(run_dir)
    for own in by_folder.values():
        store = store_of(own[0])
        for start in range(0, len(own) if has_index(store) else 0, MAX_VALUES):
            ids = Column("id").isin(run_dir.name for run_dir in own[start : start + MAX_VALUES])
            yield Selection(store, make_query(ids, archived=is_archived(own[0])))


def column_values(runs: Sequence[Run], columns: OrderBy) -> Table:
    """Return each column's values for `runs`, in their order. A missing value is None.

    Names and patterns are looked up among these runs' columns. A name that no run has raises
    `ColumnError`. Functions of curves are cached in the store's index, as they are for a query.
    """
    names = {name for run in runs for name in run.to_dict()}
    wanted = resolve_all(as_columns(columns), names) if runs else []
    slow = [column for column in wanted if any(True for _ in of_curves_in(column))]
    cached: dict[tuple[Path, str], Any] = {}
    for selection in indexed([run.run_dir for run in runs]) if slow else ():
        answer = selection.answer(slow)
        for name, values in answer.wanted.items():
            run_dirs = map(Path, answer.table["run_dir"])
            cached |= {(run_dir, name): v for run_dir, v in zip(run_dirs, values, strict=True)}

    def row(run: Run) -> list[Any]:
        curves = cache(partial(curves_of, run.run_dir))
        keyed = (((run.run_dir, column.name), column) for column in wanted)
        return [cached[k] if k in cached else value_of(c, run, curves) for k, c in keyed]

    rows = list(map(row, runs))
    return {column.name: [each[place] for each in rows] for place, column in enumerate(wanted)}


def latest_run(*, runs_dir: StrPath | None = None) -> Run:
    """Return the run that started last.

    Args:
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        latest_run().evaluation
    """
    return select(runs_dir=runs_dir).or_latest().one()


def run_info(run: Runs, *, runs_dir: StrPath | None = None) -> Run:
    """Return an up-to-date `Run` for `run`, which must select exactly one run.

    Args:
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        run_info(ls_runs(order=eval_acc, limit=1)).flags
    """
    return select(run, runs_dir=runs_dir).one()


def history(
    runs: Runs, names: OrderBy = None, *, runs_dir: StrPath | None = None
) -> "pd.DataFrame":
    """Return the points of the curves of `runs`: `id`, `name`, `step`, `time` and `value`.

    `runs` can also be plain TensorBoard log folders.

    Args:
        names: The curves. The default is all but the system curves.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        history(ls_runs(latest_n=2), "val_loss").pivot(index="step", columns="id", values="value")
    """
    folders = select(runs, runs_dir=runs_dir).folders()
    return to_frame(history_table(folders, names), has_seconds=True)


def run_or_latest(run: Runs, runs_dir: StrPath | None) -> Run:
    return latest_run(runs_dir=runs_dir) if run is None else run_info(run, runs_dir=runs_dir)


def select_to_change(*given: Runs, runs_dir: StrPath | None, **options: Any) -> Selection:
    """Like `select`, but an id or a filter never selects runs in a parent folder's store."""
    found = None
    try:
        found = select(*given, runs_dir=find_store(runs_dir).root, **options)
        return found
    finally:
        if not (found and found.named):
            say_left_alone(runs_dir)


def select(
    *given: Runs, runs_dir: StrPath | None = None, follow: bool = False, **options: Any
) -> Selection:
    """Select the runs that `given` names, and that pass all the filters in `given`.

    `options` go to `make_query`. A list of filters selects each filter's runs in turn. With
    `follow`, it becomes one filter that joins them with `or`.
    """
    above, archived = store_above(runs_dir), bool(options.get("archived"))
    everything = Selection(above or find_store(runs_dir), make_query(archived=archived))
    filters: list[Filter] = []
    named: list[Path] | None = None
    for each in given:
        parts = list(_parts(each, everything))
        are_filters = bool(parts) and all(isinstance(part, Filter) for part in parts)
        if are_filters and (follow or len(parts) == 1):
            filters.append(any_of(parts))
        else:
            named = [*(named or ()), *(path for p in parts for path in _paths(p, everything))]
    store = next((store_of(path) for path in named or () if is_run(path)), everything.store)
    if store == above and (not named or any(map(is_run, named))):
        say_found(store)
    return Selection(store, make_query(*filters, **options), named and list(dict.fromkeys(named)))


def _paths(part: Path | Filter, among: Selection) -> list[Path]:
    if isinstance(part, Filter):
        return replace(among, query=make_query(part, archived=among.query.archived)).folders()
    if part.is_file():
        raise QueryError(f"{part} is a file. Name the folder that holds it.")
    return [part]


def _parts(runs: Runs, among: Selection) -> Iterator[Any]:
    """Yield the paths and filters that `runs` stands for."""
    if isinstance(runs, Filter):
        yield runs
    elif isinstance(runs, Run):  # it may have been archived or restored since
        moved = store_of(runs.run_dir).folder(not is_archived(runs.run_dir)) / runs.id
        yield moved if is_run(moved) and not is_run(runs.run_dir) else runs.run_dir
    elif isinstance(runs, str):
        yield from _from_text(runs, among)
    elif isinstance(runs, os.PathLike):
        yield local_folder(runs)
    elif (rows := _rows(runs)) is not None:
        among.store.fetch_names()
        yield from (_from_row(row, among.store.folder(among.query.archived)) for row in rows)
    elif isinstance(runs, Iterable) and not isinstance(runs, bytes):
        for item in runs:
            yield from _parts(item, among)
    else:
        raise QueryError(f"{runs!r} is not a run, a runs table, a filter, an id or a folder.")


def _rows(runs: Any) -> list[Mapping[str, Any]] | None:
    """Return the rows of a DataFrame, or a single row, or else None. It avoids importing pandas."""
    if hasattr(runs, "itertuples"):
        is_in_index = runs.index.name in {"id", "run_dir"} - {*runs.columns}
        frame = runs.reset_index() if is_in_index else runs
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
        return local_folder(run_dir)
    if run_id and os.path.basename(str(run_id)) == run_id and is_run(folder / str(run_id)):
        return folder / str(run_id)
    raise QueryError(
        f"No run {run_dir or run_id!r} in {folder}. If it is in another store, pass runs_dir."
    )


def _from_text(text: str, among: Selection) -> Sequence[Path | Filter]:
    """Try a text as a URL, an id, a name, a path, a short id, a sweep, and last as a filter."""
    folder = among.store.folder(among.query.archived)
    if not text.strip():
        raise QueryError(
            "An empty string selects no run. Give an id, a name, a folder or a filter."
        )
    if is_url(text):
        return [local_folder(text)]
    if os.path.basename(text) == text and is_run(folder / text):
        return [folder / text]
    if named := _paths(Column("name") == text, among):
        return named
    is_filter = _LOOKS_LIKE_A_FILTER.search(text)
    if os.path.exists(os.path.expanduser(text)) or (not is_filter and {"/", os.sep} & set(text)):
        return [local_folder(text)]
    if not is_filter and (run_id := id_ending_in(text, among.all_ids([text]))):
        return [folder / run_id]
    if not is_filter and _paths(Column("sweep") == text, among):
        return [Column("sweep") == text]
    if not re.fullmatch(r"[\w.-]+", marks_as_letters(text)):
        return [parse_filter(text)]
    try:
        resolve_name(text, among.all_columns())
    except ColumnError:
        raise QueryError(
            f"No run in {among.store.name(among.query.archived)} has the id or name {text!r}. To"
            f' select by tag, write "{text!r} in tags".'
        ) from None
    return [Column(text)]
