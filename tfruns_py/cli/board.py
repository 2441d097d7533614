"""`tfruns tensorboard` and `tfruns serve`."""

import contextlib
import os
import signal
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from typing import Annotated, Any

import typer

from tfruns_py.cli.options import By, QuickCommand, Ranking, RunsDir, Selections, option
from tfruns_py.display import notice
from tfruns_py.errors import QueryError, TfrunsError

SERVED_BY_DEFAULT = 20
_TOKEN_HELP = "Ask viewers for $TFRUNS_TOKEN, or a new token. The default unless on localhost."
_ACTIONS_HELP = "Let viewers tag, stop and archive runs. The default on a private, local board."


class BoardCommand(QuickCommand):
    """Catches `--token SECRET`, and explains it without printing the secret."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._advice = (
            "--token takes no value, since other users can read a command line. To choose the"
            f" token, run: TFRUNS_TOKEN=... tfruns {self.name} --token"
        )
        if any(word.startswith("--token=") for word in args):
            raise TfrunsError(self._advice)
        after = [word for option, word in pairwise(args) if option == "--token"]
        self._possible_tokens = [
            word for word in after if not (word[:1] == "-" or " " in word or os.path.exists(word))
        ]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        if any("/" in word for word in self._possible_tokens):  # a folder may be yet to come
            notice(f"The word after --token is taken for a log folder. {self._advice}")
        try:
            return super().invoke(ctx)
        except QueryError:
            if self._possible_tokens:
                raise TfrunsError(f"{self._advice}\nA selection goes before --token.") from None
            raise


@dataclass(frozen=True)
class Serving:
    """The options of a board. The fields are named as the arguments of `open_board`."""

    average_over: Annotated[
        str | None, option("FLAGS", "Average the curves over this flag, such as seed.")
    ] = None
    by: By = None
    host: Annotated[str, option("ADDRESS", "The address to listen on.")] = "localhost"
    port: Annotated[int | None, option("N", "The port. The default is 6006, or a free one.")] = None
    path_prefix: Annotated[str, option("PATH", "Serve under this URL path.")] = ""
    token: Annotated[
        bool | None, typer.Option("--token/--no-token", help=_TOKEN_HELP, show_default=False)
    ] = None
    actions: Annotated[
        bool | None, typer.Option("--actions/--no-actions", help=_ACTIONS_HELP, show_default=False)
    ] = None


def tensorboard(
    *,
    runs: Selections = None,
    ranking: Ranking,
    serving: Serving,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the URL.")] = False,
    runs_dir: RunsDir = None,
) -> None:
    """Open TensorBoard on some runs or log folders. The default is the latest run.

    If you select by a filter, --order or --limit alone, new runs that match appear by themselves.
    TensorBoard's own options go after --.
    """
    _serve(runs, ranking, serving, runs_dir=runs_dir, open_browser=False if no_browser else None)


def serve(
    *, runs: Selections = None, ranking: Ranking, serving: Serving, runs_dir: RunsDir = None
) -> None:
    """Serve a permanent TensorBoard for a team. By default it shows the 20 latest runs.

    Viewers cannot change runs unless you pass --actions.
    """
    if not (_selections(runs) or serving.average_over or serving.by or ranking.is_limited):
        ranking = replace(ranking, limit=SERVED_BY_DEFAULT)
    signal.signal(signal.SIGTERM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a service may start with it ignored
    _serve(runs, ranking, serving, runs_dir=runs_dir, open_browser=False, is_permanent=True)


def _selections(words: Selections) -> list[str]:
    """The words before the first of TensorBoard's own options."""
    return list(takewhile(lambda word: not word.startswith("--"), words or []))


def _serve(words: Selections, ranking: Ranking, serving: Serving, **options: Any) -> None:
    from tfruns_py.board import open_board

    selections, options = _selections(words), {**options, **ranking.options(), **vars(serving)}
    with (
        open_board(selections, args=(words or [])[len(selections) :], **options) as board,
        contextlib.suppress(KeyboardInterrupt),
    ):
        notice("Press Ctrl-C to stop.")
        board.wait()
