"""Chooses the label that keeps an evaluation's results apart from others with the same names.

Only a repeat, with the same script and flags, replaces an earlier evaluation's results. Any other
is labelled by what differs, as in `eval_split_ood_acc`. The run's own results are replaced only by
an evaluation that was given no flags.

A column should mean the same in every row. So an evaluation reuses the label that it has in the
run's *peers* (other runs of the same script), and avoids the names of other evaluations there.
"""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from tfruns_py.common import MASK, without_stamps
from tfruns_py.rundir import Evaluation, labelled_column

_LONGEST_LABEL = 60


class Taken(NamedTuple):
    """The existing results that a new evaluation's names could clash with."""

    #: The run's evaluations, oldest first, and its peers' evaluations.
    earlier: Sequence[Evaluation]
    of_peers: Sequence[Evaluation] = ()
    #: The run's own `eval_` columns, and its flags.
    results: Collection[str] = ()
    flags: Mapping[str, Any] = {}


def label_for(new: Evaluation, taken: Taken) -> str:
    """The label for a `new` evaluation. It is empty if none is needed."""
    if new.prefix is not None:
        return new.prefix
    holders = {name: each for each in taken.earlier for name in each.names}
    own = {name: each for name, each in holders.items() if not is_repeat(new, each)}
    repeats = [each for each in reversed(taken.earlier) if is_repeat(new, each)]
    alike, rivals = [], dict[str, Evaluation]()
    for each in taken.of_peers:
        if not (each.prefix or _differences(new, each, is_same_run=False)):
            alike.append(each)
        else:
            rivals |= dict.fromkeys(each.names, each)
    rivals |= own

    def fresh_labels() -> Iterator[str]:
        if rival := next((rivals[name] for name in new.names if name in rivals), None):
            label = _differences(new, rival, is_same_run=rival in taken.earlier) or "again"
        else:
            is_hiding = any(name in taken.results for name in new.results)
            label = _label_of_arguments(new, taken.flags) if is_hiding else ""
        yield label
        yield from (f"{label}_{number}" for number in itertools.count(2))

    def is_free(label: str, among: Collection[str]) -> bool:
        return not any(labelled_column(label, name) in among for name in new.names)

    known = (each.label for each in (*repeats, *alike) if is_free(each.label, own))
    return next(itertools.chain(known, (n for n in fresh_labels() if is_free(n, rivals))))


def is_repeat(new: Evaluation, old: Evaluation) -> bool:
    """Whether `new` may replace `old`, an earlier evaluation of the same run."""
    if new.prefix is not None:
        return new.prefix == old.label
    return not (old.prefix or _differences(new, old, is_same_run=True))


def replaced_by(new: Evaluation, earlier: Sequence[Evaluation]) -> list[str]:
    """The ids of the earlier evaluations that `new` replaces. `new` must have its label."""
    return [
        old.id
        for old in earlier
        if old.label == new.label and _is_same_script(new, old) and is_repeat(new, old)
        if {*old.names} & {*new.names} or (new.names and not _differences(new, old, True))
    ]


def general_forms(
    new: Evaluation, run_id: str, flags: Mapping[str, Any], loaded: Collection[str]
) -> dict[str, str]:
    """Work out `Evaluation.general`, with `*` for the parts of values that are specific to the run.

    `flags` are the run's flags, and `loaded` are the run's files that the evaluation read.
    """
    parts = {part for path in loaded for part in _parts(path)}
    own = [run_id, *(value for value in flags.values() if isinstance(value, str) and value)]
    particular = re.compile("|".join([*map(re.escape, sorted(own, key=len, reverse=True)), r"\d+"]))
    values = {word: word for word in _asked(new)[1]} | new.flags
    forms = {
        name: particular.sub("*", value)
        for name, value in values.items()
        if isinstance(value, str) and (run_id in value or _parts(value)[-1] in parts)
    }
    return forms | {n: "*" for n, value in new.flags.items() if n in flags and flags[n] == value}


def _is_same_script(new: Evaluation, old: Evaluation) -> bool:
    return PurePath(new.script or "") == PurePath(old.script or "")


def _differences(new: Evaluation, old: Evaluation, is_same_run: bool) -> str:
    """A label made of what differs between `new` and `old`. It is empty if nothing does.

    Flags that the user did not set are the last resort. They count only within one run, since their
    values may come from that run's files.
    """
    if not _is_same_script(new, old):
        return _slug(PurePath(new.script or "notebook").stem) or "script"
    (asked, words), (asked_before, words_before) = _asked(new), _asked(old)
    now, before = new.given | new.flags, old.given | old.flags
    differing = [n for n in now | before if now.get(n) != before.get(n)]
    differing = [n for n in differing if MASK not in (now.get(n), before.get(n))]
    if not is_same_run:
        alike = {name for name, _ in new.general.items() & old.general.items()}
        differing = [name for name in differing if name not in alike]
        words = [new.general.get(word, word) for word in words]
        words_before = [old.general.get(word, word) for word in words_before]
    names = [n for n in differing if n in asked or n in asked_before]
    if not names and is_same_run:
        both = (n for n in differing if n in now and n in before)
        names = [n for n in both if _without_timestamps(now[n]) != _without_timestamps(before[n])]
    if names:
        return _label({name: now[name] for name in names if name in now}, before) or "default"
    if words != words_before:
        return _slug(*(word for word in words if word not in words_before)) or "default"
    return ""


def _label_of_arguments(new: Evaluation, of_the_run: Mapping[str, Any]) -> str:
    (asked, words), now = _asked(new), new.given | new.flags
    own = {n: now[n] for n in now if n in asked and now[n] not in (None, MASK, of_the_run.get(n))}
    return _label(own, of_the_run) if asked else _slug(*words)


def _asked(evaluation: Evaluation) -> tuple[set[str], list[str]]:
    """The flags that the user set, and the command's words that belong to no flag."""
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


def _without_timestamps(value: Any) -> Any:
    """A script may build a flag's default from the current time."""
    return without_stamps(value) if isinstance(value, str) else value


def _label(flags: Mapping[str, Any], others: Mapping[str, Any]) -> str:
    """A label made of flags and values. A path gives only the parts that differ from `others`."""

    def words(name: str, value: Any) -> list[Any]:
        if isinstance(value, bool):
            return [name] if value else ["no", name]
        if not (isinstance(value, str) and re.search(r"/|\.[a-z]\w*$", value)):
            return [name, value]
        own, other = _parts(value), _parts(str(others.get(name) or value))
        return [name, *([part for part in own if part not in other][-2:] or own[-1:])]

    return _slug(*(word for pair in sorted(flags.items()) for word in words(*pair)))


def _parts(path: str) -> list[str]:
    return [*PurePath(path).parent.parts, PurePath(path).stem]


def _slug(*parts: Any) -> str:
    """Join the parts into a name that needs no backticks in a filter."""
    text = re.sub(r"(?<![\w-])-(?=\d)", "minus ", " ".join(map(str, parts)))
    return "_".join(re.findall(r"[^\W_]+", text))[:_LONGEST_LABEL].rstrip("_")
