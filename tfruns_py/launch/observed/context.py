"""Reads each line of output in the light of those before it: headings, and progress bars."""

import re
from collections.abc import Container, Iterator

from tfruns_py.launch.observed.guessing import (
    SETTINGS,
    TYPICAL_SETTING,
    Reading,
    as_step,
    guess,
    split_in,
)

TQDM_BAR = re.compile(r"(\d+)(?:/\d+|[a-z]+) \[\d[\d:]+[<,][^],]*(?:, *[?\d][^],]*)?([^]]*)\]")
_KERAS_EPOCH = re.compile(r"Epoch (\d+)/\d+\s*")
_KERAS_BAR = re.compile(r" *\d+/(\d+) [-━\[]")
#: What Python prints above a line of source, in a traceback or a warning.
_ABOVE_SOURCE = re.compile(r'\s*File "|\S+:\d+: \w*Warning')
_HEADING = re.compile(r"\D{1,40}[:*={]\s*")
_ANNOUNCEMENT = re.compile(r"\D{1,40}\.\.\.\s*")
_CONFIG_SECTION = re.compile(r"(?!\w*(result|metric|score|stat|summary|losses))[a-z_]+:\s*")
_SETTINGS_HEADING = re.compile(rf"\W{{0,80}}(\w+ ){{0,2}}({SETTINGS})\W*", re.IGNORECASE)
_COUNTERS = ("epoch", "step", "Epoch", "Step")
_PRECISE = re.compile(r"[1-9]\.?\d\.?\d[\d.]*\W*$")
_PAIR = re.compile(r"(?:.*\bINFO\b)?\W*+([\w.]+)['\"]?\s*[:=]\s*+\S*\s*")


class Context:
    """What the output so far says about its next line."""

    def __init__(self) -> None:
        self._above = self._split = ""
        self._is_in_config = False
        #: While settings are being listed, one on each line: the names that would end the list.
        self._settings: set[str] = set()
        self._keras_epoch: int | None = None
        self._keras_batches = ""
        self._bars: dict[tuple[str, ...], dict[str, float]] = {}
        #: By split, the last state of a bar that evaluates. A line that sums it up replaces it.
        self._evaluations: dict[str, Reading] = {}
        #: The last line of an evaluation that prints its batches, as `Test: [9/48] Acc 71.2` does.
        self._batch = Reading({})

    def readings(self, line: str) -> Iterator[Reading]:
        above, self._above = self._above, line
        is_indented = line.startswith((" ", "\t"))
        is_heading = _HEADING.fullmatch(above) or (is_indented and _ANNOUNCEMENT.fullmatch(above))
        self._split = (is_heading and split_in(above)) or (self._split if is_indented else "")
        is_section = bool(_CONFIG_SECTION.fullmatch(above)) and not self._split
        self._is_in_config = is_indented and (self._is_in_config or is_section)
        is_source = is_indented and _ABOVE_SOURCE.match(above)
        if self._is_a_setting(line) or self._is_in_config or is_source:
            return
        if " [" in line and (bar := TQDM_BAR.search(line)):
            yield from self._in_bar(re.sub(r" *\d+%\|.*", "", line[: bar.start()]), bar)
            line = line[bar.end() :]  # a `print` may have gone on where the bar stopped
        reading = self._with_keras_epoch(line, guess(line, self._split))
        for evaluation in self._evaluations.values():
            for name in reading.values:
                evaluation.values.pop(name, None)
        if reading.bar is not None:
            if reading.bar <= (self._batch.bar or 0):
                yield self._last_batch()
            self._batch = reading
        elif reading.values:
            yield self._last_batch(less=reading.values)
            yield reading

    def rest(self) -> Iterator[Reading]:
        """The evaluations that no line has summed up."""
        yield self._last_batch()
        while self._evaluations:
            yield self._evaluations.popitem()[1]

    def _last_batch(self, less: Container[str] = ()) -> Reading:
        last, self._batch = self._batch, Reading({})
        values = {name: value for name, value in last.values.items() if name not in less}
        return last._replace(values=values, bar=None)

    def _is_a_setting(self, line: str) -> bool:
        """A list of settings ends at any other kind of line, and at a name that comes again.

        A number of three digits or more may be a result that follows the list.
        """
        pair = _PAIR.fullmatch(line)
        if not pair or pair[1] in self._settings:
            self._settings = {*_COUNTERS} if _SETTINGS_HEADING.fullmatch(line) else set()
        elif self._settings or TYPICAL_SETTING.search(line):
            self._settings.update([pair[1], *_COUNTERS])
        return bool(self._settings) and not _PRECISE.search(line)

    def _in_bar(self, title: str, bar: re.Match[str]) -> Iterator[Reading]:
        reading, split = guess(f"{title} | {bar[2]}", is_under_way=True), split_in(title)
        if split not in ("", "train") and not guess(title).values:
            if reading.values:
                self._evaluations[split] = reading._replace(step=None, bar=None)
            elif split in self._evaluations:  # the next such bar has begun
                yield self._evaluations.pop(split)
        # A bar shows its old values again as it moves on.
        elif reading.values and reading.values != self._bars.get(names := tuple(reading.values)):
            self._bars[names] = reading.values
            yield from self.rest()
            yield reading._replace(bar=as_step(float(bar[1])))

    def _with_keras_epoch(self, line: str, reading: Reading) -> Reading:
        """Keras names the epoch above its bar. A bar of another length is that of `evaluate`."""
        if heading := _KERAS_EPOCH.fullmatch(line):
            self._keras_epoch, self._keras_batches = as_step(float(heading[1])), ""
        elif self._keras_epoch is not None and (bar := _KERAS_BAR.match(line)):
            self._keras_batches = self._keras_batches or bar[1]
            if bar[1] == self._keras_batches:
                return reading._replace(epoch=self._keras_epoch)
        return reading
