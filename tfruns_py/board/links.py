"""Encodes a selection of runs in a URL, so that the server keeps no state for a viewer.

The URL ends in `view/CODE/`. The code is compressed and in base64, since a selection may list
hundreds of ids, and proxies change percent escapes in a path.
"""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode

from werkzeug.datastructures import MultiDict

from tfruns_py.board.settings import Averaging, choose_runs
from tfruns_py.errors import BoardError, QueryError
from tfruns_py.query import (
    Column,
    Named,
    OrderBy,
    Query,
    Runs,
    as_columns,
    make_query,
    spell,
    spell_order,
)
from tfruns_py.rundir import is_run
from tfruns_py.store import Store

LINK_FOLDER = "view"
#: nginx accepts a request line of 8,192 bytes, and TensorBoard adds its routes after the code.
_LONGEST_CODE = 6000
_LONGEST_TEXT = 500_000


@dataclass(frozen=True)
class Link:
    """A page's selection, as texts in the query language. An empty text means "not set"."""

    where: str = ""
    order: str = ""
    latest: str = ""
    limit: str = ""
    per: str = ""
    columns: str = ""
    average_over: str = ""
    by: str = ""
    #: If there are any, only the runs with these ids can match.
    runs: tuple[str, ...] = ()

    @classmethod
    def of(cls, query: Query, averaging: Averaging | None) -> Self:
        return cls(
            where=spell(query.where),
            order=spell_order(query.order) or ("" if query.decreasing else "start asc, id asc"),
            latest="" if query.latest_n is None else str(query.latest_n),
            limit="" if query.limit is None else str(query.limit),
            per=spell_columns(query.per),
            average_over=spell_columns(as_columns(averaging.over if averaging else None)),
            by=spell_columns(as_columns(averaging.by if averaging else None)),
        )

    @classmethod
    def from_parameters(cls, given: "MultiDict[str, str]") -> Self:
        texts = {part.name: given.get(part.name, "").strip() for part in fields(cls)}
        return cls(**{**texts, "runs": tuple(given.getlist("runs"))})  # type: ignore[arg-type]

    @classmethod
    def from_code(cls, code: str) -> Self:
        unpacker = zlib.decompressobj()
        try:
            text = unpacker.decompress(base64.urlsafe_b64decode(f"{code}=="), _LONGEST_TEXT)
            if unpacker.eof:
                return cls.from_parameters(MultiDict(parse_qsl(text.decode())))
        except (ValueError, zlib.error):
            pass
        raise BoardError("This link is damaged. It may have been cut short when it was copied.")

    def path(self) -> str:
        """Return the link's URL, relative to the board's URL."""
        text = urlencode({name: v for name, v in vars(self).items() if v}, doseq=True).encode()
        code = base64.urlsafe_b64encode(zlib.compress(text, 9)).decode().rstrip("=")
        if len(code) > _LONGEST_CODE or len(text) > _LONGEST_TEXT:
            raise BoardError(
                "This selection is too long for a link, which holds about 600 ids. Use a filter,"
                " or tag the runs and select the tag."
            )
        return f"{LINK_FOLDER}/{code}/"

    def query(self) -> Query:
        filters = [self.where] if self.where else []
        among = [Column("id").isin(self.runs)] if self.runs else []
        counts = {"latest_n": _count(self.latest, "latest"), "limit": _count(self.limit, "limit")}
        return make_query(*filters, *among, order=self.order, per=self.per, **counts)  # type: ignore[arg-type]

    def averaging(self) -> Averaging | None:
        return Averaging.of(self.average_over, self.by)


def link_to(runs: Runs, store: Store, columns: OrderBy, **options: Any) -> Link:
    """Return the link to what `tensorboard` would show with these arguments.

    A link never holds a path, since a viewer could then read any folder on the server.
    """
    given = [] if runs is None else [runs]
    selection, averaging = choose_runs(given, runs_dir=store.root, **options)
    for folder in selection.named or ():
        if folder.parent != store.root or not is_run(folder):
            raise BoardError(f"A link can show only runs in {store.name()}, and not {folder}.")
    return replace(
        Link.of(selection.query, averaging),
        columns=spell_columns(as_columns(columns)),
        runs=tuple(folder.name for folder in selection.named or ()),
    )


def spell_columns(columns: Sequence[Column]) -> str:
    return ", ".join(map(spell_column, columns))


def spell_column(column: Column) -> str:
    """Write a column in the query language, as `name = expression` if it has been named."""
    if isinstance(column, Named):
        return f"{Column(column.name).text} = {column.text}"
    return column.text


def _count(text: str, what: str) -> int | None:
    if text and not (text.isdecimal() and len(text) < 19):
        raise QueryError(f"The {what} must be a whole number, not {text!r:.40}.")
    return int(text) if text else None
