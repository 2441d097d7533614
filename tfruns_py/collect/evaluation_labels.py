"""The label that keeps an evaluation's results apart from others of the same names.

Only a repeat, with the same script and flags, replaces an earlier evaluation's results. Any other
is labelled by what differs, as in `eval_split_ood_acc`. The run's own results give way only to an
evaluation that was given no flags of its own. So that a column means the same in every row, an
evaluation takes the label that it has in the run's *peers*.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from tfruns_py.common import without_stamps
from tfruns_py.rundir import Evaluation, labelled_column

_LONGEST_LABEL = 60


@dataclass(frozen=True)
class Training:
    """What some runs have by themselves: the flags that they share, and their `eval_` columns."""

    flags: Mapping[str, Any]
    results: Collection[str]


def label_for(
    new: Evaluation,
    earlier: Sequence[Evaluation],
    of_peers: Sequence[Evaluation],
    rivals: Sequence[Evaluation],
    training: Callable[[], Training],
) -> str:
    """`new` has no label yet, and `earlier` are its run's evaluations, oldest first.

    It leaves the plain names to `rivals` too, which are evaluations of other runs.
    """
    if new.prefix is not None:
        return new.prefix
    holders = {name: each for each in earlier for name in each.results}
    others = {name for name, each in holders.items() if not is_repeat(new, each)}

    def choices() -> Iterator[str]:
        yield from (each.label for each in reversed(earlier) if is_repeat(new, each))
        yield from (each.label for each in of_peers if new.is_asked_like(each))
        taken = [holders[name] for name in new.results if name in others]
        taken += [each for each in rivals if each.results.keys() & new.results.keys()]
        if taken:
            label = _differences(new, taken[0]) or "again"
        else:
            label = _what_it_was_given(new, training())
        yield label
        yield from (f"{label}_{number}" for number in itertools.count(2))

    def is_free(label: str) -> bool:
        return others.isdisjoint(labelled_column(label, name) for name in new.results)

    return next(filter(is_free, choices()))


def is_repeat(new: Evaluation, old: Evaluation) -> bool:
    """Whether it takes the place of an earlier evaluation of its run."""
    if new.prefix is not None:
        return new.prefix == old.label
    return not (old.prefix or _differences(new, old))


def _differences(new: Evaluation, old: Evaluation) -> str:
    """What tells `new` from `old`, as a label. Flags that the user gave come before any others."""
    if PurePath(new.script or "") != PurePath(old.script or ""):
        return _slug(PurePath(new.script or "notebook").stem) or "script"
    (asked, words), (asked_before, words_before) = _asked(new), _asked(old)
    now, before = new.given | new.flags, old.given | old.flags
    differing = [n for n in now | before if _plain(now.get(n)) != _plain(before.get(n))]
    names = [n for n in differing if n in asked or n in asked_before]
    if names := names or [n for n in differing if n in now and n in before]:
        return _label({name: now[name] for name in names if name in now}) or "default"
    if words != words_before:
        return _slug(*(word for word in words if word not in words_before)) or "default"
    return ""


def _what_it_was_given(new: Evaluation, training: Training) -> str:
    """Nothing, unless its results would hide the run's own."""
    (asked, words), now = _asked(new), new.given | new.flags
    own = {n: now[n] for n in now if n in asked and now[n] != training.flags.get(n)}
    label = _label(own) if asked else _slug(*words)
    return label if any(name in training.results for name in new.results) else ""


def _asked(evaluation: Evaluation) -> tuple[set[str], list[str]]:
    """The flags that the user has set, and the words of the command that are no flag's."""
    flags, asked, others, values_left = evaluation.flags, set(evaluation.given), [], 0
    by_name = {_slug(name).lower(): name for name in flags}
    for word in evaluation.arguments:
        key, equals, _ = word.partition("=")
        spelled = _slug(key).lower() if equals or word.startswith("-") else ""
        if name := by_name.get(spelled) or by_name.get(spelled.removeprefix("no_")):
            asked.add(name)
            value = flags[name]
            count = len(value) if isinstance(value, list) else not isinstance(value, bool)
            values_left = 0 if equals else count
        elif values_left:
            values_left -= 1
        elif name := next((n for n, value in flags.items() if str(value) == word), None):
            asked.add(name)
        else:
            others.append(word)
    return asked, others


def _plain(value: Any) -> Any:
    """The same for values that differ only by the time at which a script started."""
    return without_stamps(value) if isinstance(value, str) and "/" in value else value


def _label(flags: Mapping[str, Any]) -> str:
    def words(name: str, value: Any) -> list[Any]:
        if isinstance(value, bool):
            return [name] if value else ["no", name]
        is_file = isinstance(value, str) and re.search(r"/|\.[a-z]\w*$", value)
        return [name, PurePath(value).stem if is_file else value]

    return _slug(*(word for pair in sorted(flags.items()) for word in words(*pair)))


def _slug(*parts: Any) -> str:
    """Words that a filter takes with no backticks."""
    text = re.sub(r"(?<![\w-])-(?=\d)", "minus ", " ".join(map(str, parts)))
    return "_".join(re.findall(r"[^\W_]+", text))[:_LONGEST_LABEL].rstrip("_")
