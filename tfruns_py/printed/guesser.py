"""Finds the curves in the output of a script that nobody has described."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfruns_py.printed.line import Field, Line, read_line
from tfruns_py.printed.naming import name_all, pattern_for, plain_name
from tfruns_py.printed.series import Epoch, Reading, Series
from tfruns_py.printed.stream import Point, Reader, Taken
from tfruns_py.printed.words import is_setting, split_in

#: Of metrics, and as many again of other names.
_MOST_SERIES = 200
_HEADING = re.compile(r"\D{1,40}([:*={]|\.\.\.)\s*")
_BEST = re.compile(r"\W*best\b.*:\s*", re.IGNORECASE)
#: What Python prints above a line of source, in a traceback or a warning.
_ABOVE_SOURCE = re.compile(r'\s*File "|\S+:\d+: \w*Warning')


class Guesser(Reader):
    """`is_a_flag` says whether a name is a setting's. `memory` is that of an earlier attempt."""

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
        self._has_begun = self._is_of_best = False
        self._series: dict[str, Series] = {}
        self._room = {True: _MOST_SERIES, False: _MOST_SERIES}
        #: The last state of each series whose line may yet be redrawn.
        self._held: dict[str, Reading] = {}

    def finish(self) -> Iterator[Point]:
        yield from super().finish()
        yield from self._release(list(self._held))

    def taken(self) -> dict[int, Taken]:
        sound = [s for s in self._measurements() if s.field.is_metric and s.axes]
        names = name_all(sound)
        return {s.number: Taken(names[s.number], s.axes[0]) for s in sound if s.number in names}

    def not_taken(self) -> dict[str, str]:
        """The names that were printed and are in no curve, each with a pattern that takes it."""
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
        """The series, less the settings that the script has printed."""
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

    def _read_line(self, line: str, is_redrawn: bool) -> Iterator[Point]:
        above, self._above, is_indented = self._above, line, line.startswith((" ", "\t"))
        heading = split_in(above) if _HEADING.fullmatch(above) else ""
        self._split = heading or (self._split if is_indented else "")
        self._is_of_best = is_indented and (self._is_of_best or bool(_BEST.fullmatch(above)))
        if not (is_indented and _ABOVE_SOURCE.match(above)):
            for part in read_line(
                f"best {line.lstrip()}" if self._is_of_best else line, self._split
            ):
                yield from self._read_part(part, is_redrawn)
        if not is_redrawn:  # tqdm draws its bar again even after the end of a line
            yield from self._release([key for key in self._held if not self._series[key].is_tqdm])

    def _read_part(self, line: Line, is_redrawn: bool) -> Iterator[Point]:
        if (epoch := line.whole(line.layout.epoch)) is not None:
            last = self._epoch or Epoch(epoch, 0)
            self._epoch = Epoch(epoch, last.restarts + (epoch < last.number))
            self._first_epoch = min(self._first_epoch, epoch)
        count, total = line.whole(line.layout.step), line.total
        if count == 0 and (line.is_tqdm or (is_redrawn and total)):  # a bar that has yet to move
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
