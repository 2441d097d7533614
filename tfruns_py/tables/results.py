"""The results of runs: which there are, which runs count, and whether higher or lower is better.

The direction comes from `set_better`, or else from the words in the result's name. A wrong verdict
is worse than none, so an ambiguous name gets no direction.
"""

import contextlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfruns_py.common import StrPath
from tfruns_py.display import counted, notice, warn
from tfruns_py.errors import QueryError, StoreError
from tfruns_py.query import (
    Formula,
    OrderBy,
    Run,
    Selection,
    Table,
    as_orders,
    in_table_order,
    marks_as_letters,
    parse_column,
    resolve,
    resolve_name,
    spell,
    words_in,
)
from tfruns_py.rundir import RESULT_PREFIXES
from tfruns_py.store import Store, store_to_read

Names = str | Iterable[str]

_SETTING = ".better.json"
_PLAIN_NAME = re.compile(r"[^\W\d][\w./-]*")
_SIGNS = {"higher": 1, "lower": -1, "neither": 0}
_LOWER = (
    "err|m?error|inaccuracy|nll|(neg|negative) log likelihood|m?logloss|perplexity|ppl"
    "|cross ?entropy|xent|bce|bpc|bpb|bpd|r?msl?e|nr?mse|mae|s?mape|mase|crps|brier|[wce]er|ece"
    "|fid|kid|fvd|lpips|regret|epe|mpjpe"
)
_HIGHER = (
    "acc|accuracies|top [0-9]+|precision|recall|sensitivity|specificity|f 1|r 2|auc|auroc|aupr"
    "|auprc|aucpr|m?ap|m?iou|jaccard|dice|n?dcg|mrr|hits|hit rate|bleu|sacrebleu|rouge( ?l(sum)?)?"
    "|meteor|chrf|cider|exact match|pass [0-9]+|psnr|ssim|mcc|matthews|pearsonr?|spearmanr?|kappa"
    "|reward|rew|(episode|episodic|ep|mean|average|avg) return|(success|win) rate"
    "|explained variance"
)
#: A name with one of these words is not the metric itself: `loss_scale`, `std_reward`.
_NOT_THE_METRIC = (
    "std|stdev|stddev|sd|sem|var|variance|spread|range|ci|bar|bars|scale|scaler|scaling|weight"
    "|weights|coef|coeff|coefficient|factor|multiplier|lambda|alpha|beta|gamma|temperature|margin"
    "|threshold|tolerance|patience|count|num|number|size|length|len|norm|grad|gradient|time|seconds"
    "|steps|epochs|index|idx|ratio|fraction|frac|gap|diff|difference|delta|change|drop|gain|slope"
    "|improvement|reduction|decrease|increase|neg|negative|minus|inv|inverse|entropy|lr|learning"
    "|feature|mixed|argmin|argmax|to|until|best .*(epoch|step|iter|iteration)"
    "|(per|over|vs) [-+!]"
)
#: The words that may follow a metric's name without changing its direction. Other words may change
#: it, as in `reward/cost`. Any word may follow `loss`, as in `loss_bbox`.
_QUALIFIERS = (
    "train|training|val|valid|validation|dev|test|eval|mean|avg|average|median|min|max|best|last"
    "|final|total|sum|ema|smoothed|epoch|step|batch|macro|micro|weighted|score|rate|percent|pct"
    "|correlation|at|top|class|dataloader|[0-9]+|[bklm]|/"
)


def results_of(runs: Sequence[Run]) -> Table:
    """Return all result columns. `acc` and `accuracy` are merged, unless a run has both."""
    rows = [run.to_dict() for run in runs]
    names = {name for row in rows for name in row if name.startswith(RESULT_PREFIXES)}
    table = {}
    for name in in_table_order(names):
        spellings = resolve_name(name, names) if "acc" in name.lower() else [name]
        shortest = min(spellings, key=lambda spelling: (len(spelling), spelling))
        if name == shortest or any(name in row and shortest in row for row in rows):
            table[name] = [next((row[s] for s in spellings if s in row), None) for row in rows]
    return table


def completed_runs(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """Return the completed and imported runs, and a note for each status except `completed`."""
    others = Counter(run.status for run in runs if run.status != "completed")
    unsure = others.pop("imported", 0)
    notes = [f"Left out {counted(n, f'{status} run')}." for status, n in sorted(others.items())]
    if unsure:
        notes.append(f"Counted {counted(unsure, 'imported run')} that may not have completed.")
    return [run for run in runs if run.status in ("completed", "imported")], notes


@dataclass(frozen=True)
class Better:
    """Knows whether higher or lower is better, for the results of one store."""

    #: What `set_better` saved: `higher`, `lower` or `neither`, keyed by the `_words` of a name.
    told: Mapping[str, str] = field(default_factory=dict)

    def sign(self, column: str) -> int:
        """1 if higher is better, -1 if lower is, and 0 if that is not known.

        `column` is a heading, which may be an expression or the `_mean` of one.
        """
        with contextlib.suppress(QueryError):
            parsed = parse_column(column.removesuffix("_mean"))
            if not _PLAIN_NAME.fullmatch(marks_as_letters(column)) or self._subtracts_metrics(
                parsed
            ):
                return self._of_expression(parsed)
        return self._of_name(column)

    def _subtracts_metrics(self, parsed: Any) -> bool:
        """Whether this subtracts two metrics, like `val_loss-loss`. `test-loss` is just a name."""
        is_difference = isinstance(parsed, Formula) and parsed.function == "-"
        return is_difference and all(map(self._of_expression, parsed.operands))

    def _of_expression(self, column: Any) -> int:
        if not isinstance(column, Formula):
            return 0 if isinstance(column, int | float) else self._of_name(column.name)
        match column.function, *column.operands:
            case ("at" | "mean", inner, *_) | ("+" | "-", inner, int() | float()):
                return self._of_expression(inner)
            case ("negative", inner) | ("-", int() | float(), inner):
                return -self._of_expression(inner)
            case ("*" | "/", inner, int(n) | float(n)) | ("*", int(n) | float(n), inner) if n > 0:
                return self._of_expression(inner)
            case "+", left, right if self._of_expression(left) == self._of_expression(right):
                return self._of_expression(left)
        return 0

    def _of_name(self, column: str) -> int:
        words = _words(column)
        if column.startswith(("flag_", "prop_")):
            return 0
        if words in self.told:
            return _SIGNS[self.told[words]]
        # Known words become marks: + is higher, - is lower, ! is a loss, and = has no direction.
        for name in sorted(self.told, key=len, reverse=True):
            words = _marked(words, re.escape(name), "=+-"[_SIGNS[self.told[name]]])
        words = _marked(words, "loss", "!")
        words = _marked(_marked(words, _LOWER, "-"), _HIGHER, "+")
        found = re.fullmatch(rf"(.*)([-+!])( ({_QUALIFIERS}))*|(.*)(!).*", words)
        if not found or "=" in _marked(words, _NOT_THE_METRIC, "="):
            return 0
        if "+" not in words:
            return -1
        # Of `dice_loss` and `loss_dice`, only the first is sure to be a loss.
        signs = re.sub(r"[^-+!]", "", words)
        return 1 if set(signs) == {"+"} else 0 if signs[-1] == "+" else -1


def best_indices(sign: int, values: Sequence[Any], statuses: Sequence[str] | None) -> list[int]:
    """Return the indices of the best value among completed runs, or nothing if all are equal.

    `statuses` is None for values that do not belong to single runs, such as means.
    """
    ranks = {
        index: _rank(sign, value)
        for index, value in enumerate(values)
        if type(value) in (int, float) and (statuses is None or statuses[index] == "completed")
    }
    if not sign or len(set(ranks.values())) < 2:
        return []
    top = max(ranks.values())
    return [index for index, rank in ranks.items() if rank == top]


def verdict(sign: int, values: Sequence[float], statuses: Sequence[str]) -> str:
    """Return `better` or `worse` for the second run against the first, or an empty text.

    A run that did not complete has no final value to judge, unless it diverged to NaN.
    """
    pairs = zip(values, statuses, strict=True)
    are_final = all(status == "completed" or math.isnan(value) for value, status in pairs)
    first, second = (_rank(sign, value) for value in values)
    if not (sign and are_final) or first == second:
        return ""
    return "better" if second > first else "worse"


def _rank(sign: int, value: float) -> tuple[bool, float]:
    """Return a sort key by which better values are greater. NaN is worse than every number."""
    return (False, 0) if value != value else (True, sign * value)


def better_in(store: Store) -> Better:
    """Read the store's directions. That may take a request, so call it once for a table."""
    try:
        return Better(_saved_directions(store))
    except StoreError as error:
        warn(f"{error} Which way is better is judged by names alone.")
        return Better()


def say_if_worst_first(selection: Selection, order: OrderBy, remedy: str) -> None:
    """Print a notice if a limit keeps the worst runs because the order's direction is a default."""
    if selection.query.limit is None or not selection.query.order:
        return
    first = selection.query.order[0]
    is_by_default = first.decreasing and as_orders(order)[0].decreasing is None
    if is_by_default and better_in(selection.store).sign(name := spell(first.column)) < 0:
        with contextlib.suppress(QueryError):  # which the query itself will raise
            if not resolve(first.column, selection.all_columns()).name.startswith("flag_"):
                notice(
                    f"This keeps the highest {name}, and lower is better. For the best, {remedy}."
                )


def set_better(
    *,
    higher: Names = (),
    lower: Names = (),
    neither: Names = (),
    forget: Names = (),
    runs_dir: StrPath | None = None,
) -> dict[str, str | None]:
    """Set whether higher or lower is better for some results, and return that for all results.

    Args:
        higher, lower: The results for which higher, or lower, is better.
        neither: The results that are never called better or worse.
        forget: The results that are to be judged by their names again.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        set_better(higher="coverage", lower="energy, latency_ms")
    """
    store, changes = store_to_read(runs_dir), dict[str, str]()
    for way, names in {"higher": higher, "lower": lower, "neither": neither, "": forget}.items():
        for name in _names(names):
            if not _words(name):
                raise QueryError(f"{name!r} is not the name of a result.")
            if changes.setdefault(_words(name), way) != way:
                raise QueryError(f"{name!r} is given twice, with different directions.")
    told = {name: way for name, way in (_saved_directions(store) | changes).items() if way}
    if changes:
        store.write_setting(_SETTING, json.dumps(told, indent=2).encode())
    results = sorted(c for c in Selection(store).all_columns() if c.startswith(RESULT_PREFIXES))
    for name in changes:
        if name in told and not any(f" {name} " in f" {_words(c)} " for c in results):
            notice(f"No result has {name!r} in its name yet.")
    return {column: (None, "higher", "lower")[Better(told).sign(column)] for column in results}


def _saved_directions(store: Store) -> dict[str, str]:
    try:
        told = json.loads(store.read_setting(_SETTING) or "{}")
        if all(way in _SIGNS for way in told.values()):
            return {_words(name): way for name, way in told.items()}
    except (ValueError, AttributeError, TypeError):
        pass
    raise StoreError(f"{store.name()}/{_SETTING} is damaged. Fix it or delete it.")


def _names(names: Names) -> list[str]:
    items = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
    return [name.strip() for item in items for name in str(item).split(",")]


def _words(column: str) -> str:
    """Split a name into words: `metric_val/mAP50` gives `val / map 50`."""
    name = re.sub(r"^(metric_)?(eval[_/])?", "", column)
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", name)
    words = words_in(name.lower(), r"[^\W\d_]+|\d+|/")
    return " ".join("acc" if word == "accuracy" else word for word in words)


def _marked(words: str, phrases: str, mark: str) -> str:
    return re.sub(rf"(?<!\S)({phrases})(?!\S)", mark, words)
