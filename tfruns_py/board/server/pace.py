"""How often the board looks for news. Each look at S3 costs money, so an idle board slows down."""

import time

TICK_SECONDS = 2
_SLOWEST_IF_WATCHED, _SLOWEST = 8, 120
_WATCH_LASTS = 10


class Pace:
    def __init__(self) -> None:
        self._looked = self._changed = time.monotonic()
        self._watched = -float("inf")

    def note_viewer(self) -> None:
        self._watched = time.monotonic()

    def note_look(self, found_news: bool) -> None:
        self._looked = time.monotonic()
        if found_news:
            self._changed = self._looked

    def is_due(self) -> bool:
        """It waits half as long as it has been idle."""
        now = time.monotonic()
        slowest = _SLOWEST_IF_WATCHED if now - self._watched < _WATCH_LASTS else _SLOWEST
        return now - self._looked >= min(slowest, (self._looked - self._changed) / 2)
