"""Finds the curves in a script's output, without any pattern from the user.

A *series* is the numbers of one name in the lines of one shape. Its steps can be counted along
three *axes*. An axis is dropped as soon as its step fails to increase, and the first remaining axis
is used. If none remains, the lines come from several loops, folds or models, and give no curve.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfruns_py.printed.line import (
    COUNTERS,
    Field,
    Layout,
    Line,
    is_setting,
    may_be_metric,
    read_line,
    split_in,
)
from tfruns_py.printed.reader import LONGEST_LINE, Point, Reader, Taken

#: The axes: the counter as printed, the counter added up over the epochs, and the epoch.
AS_PRINTED, ADDED_UP, BY_EPOCH = 0, 1, 2

#: The limit applies once to metrics, and once to all other names.
_MOST_SERIES = 200
_HEADING = re.compile(r"\D{1,40}([:*={]|\.\.\.)\s*")
_BEST = re.compile(r"\W*best\b.*:\s*", re.IGNORECASE)
#: What Python prints above a line of source, in a traceback or a warning.
_ABOVE_SOURCE = re.compile(r'\s*File "|\S+:\d+: \w*Warning')

_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
#: Lines whose digits change their meaning, as in `f1`, `top-5` and `1,000`, are never skipped.
_DIGITS_MATTER = re.compile(rb"(?<![a-z])(f|r|top[- ]?)0|0,000", re.IGNORECASE)
_OFTEN, _MOST_PATTERNS = 100, 2000

#: A name in more line shapes than this is printed beside changing text, and gives no curve.
_MOST_SHAPES = 6
_STOP_WORDS = frozenset(["the", "on", "of", "is", "at", "in", "for", "end", "set", *COUNTERS])


class Epoch(NamedTuple):
    number: int
    #: How often the epoch number had gone back before this one, as it does for a new fold.
    restarts: int


class Reading(NamedTuple):
    value: float
    #: The counter on the line, and the epoch on the line or else the last epoch printed before it.
    step: int | None
    epoch: Epoch | None

    def repeats(self, last: "Reading") -> bool:
        is_same_value = self.value == last.value or math.isnan(self.value + last.value)
        return is_same_value and (self.step, self.epoch) == (last.step, last.epoch)


@dataclass
class Series:
    number: int
    field: Field
    layout: Layout
    #: Its counter's total, if the line has one.
    total: int | None
    is_tqdm: bool
    #: Whether it was first printed before any curve began, as a setting would be.
    is_early: bool
    is_measured: bool = False
    #: The axes along which its steps have always increased.
    axes: Sequence[int] = ()
    points: int = 0
    #: The highest count seen so far in one epoch.
    length: int = 0
    _last: Reading | None = None
    _offset: int = 0
    _stride: int = 1

    def __post_init__(self) -> None:
        if self.layout.step is None:
            self.axes = [BY_EPOCH]
        elif not self.layout.is_evaluating:
            self.axes = [AS_PRINTED, ADDED_UP, *([] if self.is_tqdm else [BY_EPOCH])]

    @property
    def is_lone(self) -> bool:
        """Whether it was printed once, with no counter. Then it is a result or a setting."""
        return self.points == 1 and not self.layout.counter

    @property
    def is_worth_naming(self) -> bool:
        """Whether a series with an unknown name may be a metric: it has decimals and repeats."""
        name = self.field.name
        return self.is_measured and self.points > 1 and may_be_metric(name) and not is_setting(name)

    @property
    def is_like_a_setting(self) -> bool:
        """Whether its value is round, as in `aux_loss: 0.4`, and its name is not a result's."""
        value = self._last.value if self._last else 0
        is_result = self.field.split or self.field.name in ("loss", "acc", "accuracy")
        return not is_result and float(f"{value:.2g}") == value

    def add(self, now: Reading, first_epoch: int) -> tuple[int, int, int] | None:
        """Add a reading. Return its step on each axis, or None if it repeats the last one."""
        last, count, epoch = self._last, now.step or 0, now.epoch.number if now.epoch else 0
        if last is None:  # a resumed script starts at a later epoch
            self._offset = max(0, epoch - first_epoch) * (self.total or self.length)
        elif now.repeats(last):
            return None
        else:
            holds = self._follow(last, now)
            self.axes = [axis for axis in self.axes if holds[axis]]
        self._last, self.points = now, self.points + 1
        return count, count + self._offset, epoch

    def _follow(self, last: Reading, now: Reading) -> tuple[bool, bool, bool]:
        """Update the offset for the next reading. Return for each axis whether its step grew."""
        before, count = last.step or 0, now.step or 0
        epochs = int(now.epoch is not None)
        if now.epoch and last.epoch:
            is_same_loop = now.epoch.restarts == last.epoch.restarts
            epochs = now.epoch.number - last.epoch.number if is_same_loop else -1
        if count > before:
            self._stride = count - before
            adds_up = epochs == 0
        elif adds_up := epochs > 0 and (count < before or bool(self.total)):
            # With no total, a counter from 0 would reach the step that the last epoch ended on.
            self.length = self.length or before + self._stride * (count == 0)
            self.length = max(self.length, before + (count == 0))
            self._offset += (epochs if last.epoch else 1) * (self.total or self.length)
        elif adds_up := now.epoch is None and bool(self.total):
            self._offset += self.total or 0
        return count > before, adds_up, epochs > 0 and last.epoch is not None


class Guesser(Reader):
    """`is_a_flag` tells whether a name is a flag. `memory` is an earlier attempt's `memory()`."""

    def __init__(
        self,
        is_a_flag: Callable[[str], bool] = lambda _: False,
        memory: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self._is_a_flag, self._earlier = is_a_flag, dict((memory or {}).get("counters", {}))
        self._first_epoch: int = (memory or {}).get("first_epoch", 1)
        self._epoch: Epoch | None = None
        self._above = self._split = ""
        self._has_begun = self._is_of_best = self._is_a_heading = False
        self._series: dict[str, Series] = {}
        self._room = {True: _MOST_SERIES, False: _MOST_SERIES}
        #: The latest reading of each series whose line may still be redrawn.
        self._held: dict[str, Reading] = {}
        #: How often a line was irrelevant to all curves, by the line's text with its digits zeroed.
        self._irrelevant: dict[bytes, int] = {}
        self._is_relevant = True

    def finish(self) -> Iterator[Point]:
        yield from super().finish()
        yield from self._release(list(self._held))

    def taken(self) -> dict[int, Taken]:
        sound = [s for s in self._measurements() if s.field.is_metric and s.axes]
        names = name_all(sound)
        return {s.number: Taken(names[s.number], s.axes[0]) for s in sound if s.number in names}

    def not_taken(self) -> dict[str, str]:
        """The printed names that gave no curve, each with a `--metric` pattern to record it."""
        taken = self.taken()
        left = [
            series
            for series in self._measurements()
            if series.number not in taken
            and (series.field.is_metric or series.is_worth_naming)
            and not series.layout.is_evaluating
        ]
        left.sort(key=lambda series: not series.field.is_metric)
        names = {plain_name(s) for s in self._series.values() if s.number in taken}
        patterns: dict[str, str] = {}
        for series in (series for series in left if plain_name(series) not in names):
            patterns.setdefault(plain_name(series), pattern_for(series))
        return patterns

    def memory(self) -> dict[str, Any]:
        """What a later attempt must know to give its points the same steps."""
        counters = self._earlier | {
            key: [series.axes, series.length]
            for key, series in self._series.items()
            if series.layout.step is not None and series.field.is_metric
        }
        return {"first_epoch": self._first_epoch, "counters": counters} if counters else {}

    def _measurements(self) -> Iterator[Series]:
        """All series except the settings that the script has printed."""
        everything = self._series.values()
        settings = {s.number for s in everything if s.is_lone and is_setting(s.field.name)}
        for series in everything:
            if series.is_lone and (
                (series.is_early and self._has_begun)
                or (series.is_like_a_setting and settings & {series.number - 1, series.number + 1})
                or self._is_a_flag(plain_name(series))
            ):
                continue
            if series.points and (series.is_measured or series.layout.counter):
                yield series

    def _read_lines(self, lines: str) -> Iterator[Point]:
        """For speed, skip a line that differs only in its digits from many irrelevant lines."""
        counts = self._irrelevant
        patterns = lines.encode(errors="replace").translate(_ZEROS).split(b"\n")
        for line, pattern in zip(lines.split("\n"), patterns, strict=True):
            if (times := counts.get(pattern, 0)) == _OFTEN and not self._is_relevant:
                continue
            self._is_relevant = len(line) > LONGEST_LINE  # too long to be read, so unknown
            yield from self._read_states(line.split("\r"))
            if not self._is_relevant and times < _OFTEN and not _DIGITS_MATTER.search(pattern):
                if len(counts) > _MOST_PATTERNS:
                    counts.clear()
                counts[pattern] = times + 1

    def _read_line(self, line: str, is_redrawn: bool) -> Iterator[Point]:
        above, self._above, is_indented = self._above, line, line.startswith((" ", "\t"))
        heading = split_in(above) if self._is_a_heading else ""
        self._split = heading or (self._split if is_indented else "")
        self._is_of_best = is_indented and (self._is_of_best or bool(_BEST.fullmatch(above)))
        is_source = is_indented and _ABOVE_SOURCE.match(above)
        self._is_a_heading = bool(_HEADING.fullmatch(line))
        is_context = self._is_a_heading or _BEST.fullmatch(line) or _ABOVE_SOURCE.match(line)
        if is_redrawn or is_context or is_source or self._split or self._is_of_best:
            self._is_relevant = True
        if not is_source:
            text = f"best {line.lstrip()}" if self._is_of_best else line
            for part in read_line(text, self._split):
                yield from self._read_part(part, is_redrawn)
        if not is_redrawn:  # tqdm draws its bar again even after the end of a line
            yield from self._release([key for key in self._held if not self._series[key].is_tqdm])

    def _read_part(self, line: Line, is_redrawn: bool) -> Iterator[Point]:
        self._is_relevant |= line.is_tqdm or line.layout.is_relevant
        if (epoch := line.whole(line.layout.epoch)) is not None:
            last = self._epoch or Epoch(epoch, 0)
            self._epoch = Epoch(epoch, last.restarts + (epoch < last.number))
            self._first_epoch = min(self._first_epoch, epoch)
        count, total = line.whole(line.layout.step), line.total
        if count == 0 and (line.is_tqdm or (is_redrawn and total)):  # a progress bar at step 0
            yield from self._release([k for k in self._held if self._series[k].total == total])
            return
        for field in line.layout.fields:
            key = f"{field.split} {field.name}: {field.shape} /{total}"
            if not (series := self._series.get(key) or self._begin(key, field, line)):
                continue
            series.is_measured |= field.is_measured
            self._has_begun |= field.is_metric and bool(line.layout.counter or series.points)
            now, held = Reading(line.value(field), count, self._epoch), self._held.get(key)
            if held and held.step == count and (count is not None or held.epoch == now.epoch):
                now = held._replace(value=now.value)
            elif held:
                yield from self._release([key])
            self._held[key] = now

    def _begin(self, key: str, field: Field, line: Line) -> Series | None:
        if not self._room[field.is_metric]:
            return None
        self._room[field.is_metric] -= 1
        series = Series(
            len(self._series), field, line.layout, line.total, line.is_tqdm, not self._has_begun
        )
        series.axes, series.length = self._earlier.get(key, (series.axes, 0))
        self._series[key] = series
        return series

    def _release(self, keys: list[str]) -> Iterator[Point]:
        for key in keys:
            series, reading = self._series[key], self._held.pop(key)
            steps = series.add(reading, self._first_epoch)
            if steps and series.field.is_metric and series.axes:
                yield Point(series.number, steps, reading.value)


# Naming the series, and suggesting a pattern for a series that gave no curve


def plain_name(series: Series, word: str = "") -> str:
    """A series' name, with its split first. A test number with no counter is named `eval_*`."""
    split, words = series.field.split, [word, *series.field.name.split("_")]
    if "best" in words:
        return "_".join(filter(None, ["best", split, *(w for w in words if w != "best")]))
    if split in ("test", "eval") and not series.layout.counter:
        split, words = "eval", [word, *(w for w in words[1:] if w != "final")]
    return "_".join(filter(None, [split, *words]))


def name_all(sound: Iterable[Series]) -> dict[int, str]:
    """Each series' name, by its number. Series that cannot be told apart get no name."""
    rivals = defaultdict(list)
    for series in sound:
        rivals[plain_name(series)].append(series)
    claims = defaultdict(list)
    for group in (group for group in rivals.values() if len(group) <= _MOST_SHAPES):
        for series, word in _with_own_words(group):
            claims[plain_name(series, word)].append(series.number)
    return {numbers[0]: name for name, numbers in claims.items() if len(numbers) == 1}


def _with_own_words(group: Sequence[Series]) -> Iterator[tuple[Series, str]]:
    """Pair each series with a word that only it has. A final result never renames a curve."""
    curves = [series for series in group if not series.is_lone]
    words = {series.number: _words(series, is_after_curves=bool(curves)) for series in group}
    for series in group:
        others = [other for other in (group if series.is_lone else curves) if other is not series]
        own, theirs = words[series.number], {w for other in others for w in words[other.number]}
        yield series, next((word for word in own if word not in theirs), own[0]) if others else ""


def _words(series: Series, is_after_curves: bool) -> list[str]:
    """The words that could name a series: its counter, then the other words of its line."""
    counter = series.layout.counter or ("final" * is_after_curves if series.is_lone else "epoch")
    free = (word for word in series.field.own_words if word not in _STOP_WORDS)
    return [counter, *(word for word in free if word != series.field.split)]


def pattern_for(series: Series) -> str:
    """A `--metric` pattern for a series: its line's first word, its label and its total."""
    *earlier, own = series.field.labels
    if earlier and not re.search("[a-z]", own):  # as in `loss at step 10: 0.3`
        own = f"{earlier.pop()}\0{own}"
    label = re.sub(r"^.*[|,;\t\]]\W*(?=[a-z])|^\W+", "", own[-60:])
    first = re.search(r"[a-z]{3,}", " ".join([*earlier, own.removesuffix(label)]))
    pattern = rf"{first[0]}.*?\b" if first and not series.is_tqdm else r"\b"
    pattern += re.sub(r"(?:\\\s)+", r"\\s*", re.escape(label)).replace("\0", r"\d+")
    pattern = pattern.replace("'", ".")  # which is hard to quote in a shell
    pattern += rf"(?P<{plain_name(series)}>[-+.\de]+)"
    return "(?i)" + (rf"^(?=.*/\s*{series.total}\b).*?" if series.total else "") + pattern
