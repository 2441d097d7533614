"""The settings that the process which starts a board, its owner, sends to the server.

The owner pickles `Settings` to the server's stdin. The server answers with lines of JSON, each a
`url`, a `notice` or an `error`.
"""

import contextlib
import hmac
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from tfruns_py.board.port_forwarding import in_colab
from tfruns_py.errors import BoardError, ColumnError, TfrunsError
from tfruns_py.query import OrderBy, Run, Runs, Selection, as_columns, load_runs, select
from tfruns_py.rundir import is_run
from tfruns_py.store import fetch, is_url, location_of
from tfruns_py.tables import group_runs
from tfruns_py.tracking import current
from tfruns_py.tracking.capture import place_in_run

DEFAULT_PORT = 6006


@dataclass(frozen=True)
class Averaging:
    """How runs are averaged: `over` these flags, or grouped `by` these columns."""

    over: OrderBy
    by: OrderBy

    @classmethod
    def of(cls, over: OrderBy, by: OrderBy) -> Self | None:
        over, by = as_columns(over) or None, as_columns(by) or None
        return cls(over, by) if over or by else None


class Matches(NamedTuple):
    """A selection's runs, looked up by the owner so that the server starts without the index."""

    runs: Sequence[Run]
    #: The store's ids that end like those of `runs`. Short ids must differ from them.
    similar_ids: Sequence[str]

    @classmethod
    def of(cls, selection: Selection) -> Self | None:
        """Return None if the query fails. The server then tries it again, and reports the error."""
        with contextlib.suppress(TfrunsError):
            named = [*filter(is_run, selection.named or ())]
            runs = selection.runs() if selection.follows_store else load_runs(named)
            return cls(runs, ids_like(runs, selection))
        return None


def ids_like(runs: Sequence[Run], selection: Selection) -> list[str]:
    """Return the ids in the store that have the same ending as the id of one of these runs."""
    return Selection(selection.store).all_ids([run.id for run in runs]) if runs else []


@dataclass(frozen=True)
class Settings:
    selection: Selection
    averaging: Averaging | None
    host: str
    port: int | None
    path_prefix: str
    token: str | None = field(repr=False)
    #: Whether a busy port is an error, since other people rely on the board's address.
    is_permanent: bool
    #: Whether browsers may come through a proxy, and so under its host name.
    is_proxied: bool
    args: Sequence[str]
    #: Whether viewers may tag, stop and archive runs.
    has_actions: bool
    first_matches: Matches | None
    #: Whether the board answers only the user who started it.
    is_for_owner: bool
    #: Whether every page that shows the board in a frame is the owner's, as in Colab.
    trusts_frames: bool = field(default_factory=in_colab)
    signing_key: bytes = field(default_factory=secrets.token_bytes, repr=False)

    def invitation(self, name: str = "") -> str:
        """Return a single-use key, which unlike the token may be saved in a notebook."""
        name = name or secrets.token_hex(8)
        return f"{name}-{hmac.new(self.signing_key, name.encode(), 'sha256').hexdigest()[:32]}"

    def __post_init__(self) -> None:
        if self.port is not None and self.port not in range(65536):
            raise BoardError(f"The port must be a number from 0 to 65535, not {self.port!r}.")
        if isinstance(self.args, str):
            raise BoardError(f"args must be a list of words, such as {self.args.split()!r}.")


def choose_runs(
    given: Sequence[Runs], average_over: OrderBy = None, by: OrderBy = None, **options: Any
) -> tuple[Selection, Averaging | None]:
    """Return a query to follow, or fixed folders. A bad selection raises here, in the owner."""
    averaging = Averaging.of(average_over, by)
    selection = select(*given, follow=True, **options)
    selection = selection if averaging else selection.or_latest()
    if selection.follows_store:
        with contextlib.suppress(ColumnError):  # a later run may have the column
            selection.count()
        return selection, averaging
    if not (folders := selection.folders()):
        raise BoardError("No run matches, so there is nothing for TensorBoard to show.")
    run_dirs, logs = list(filter(is_run, folders)), [f for f in folders if not is_run(f)]
    if averaging:
        if logs:
            raise BoardError(f"{logs[0]} is not a run, so it has no flags to average over.")
        group_runs(load_runs(run_dirs), averaging.over, averaging.by)
    if (run := current()) and run.captures("logs"):
        logs = [f if is_url(location_of(f)) else place_in_run(run, f) for f in logs]
    fetch(logs)
    return Selection(selection.store, named=[*run_dirs, *logs]), averaging
