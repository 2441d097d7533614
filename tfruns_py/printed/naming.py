"""What each series is called, and the pattern that would take one that is no curve."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tfruns_py.printed.series import Series
from tfruns_py.printed.words import COUNTERS

#: A name in more shapes than this comes with free text, such as a file's name.
_MOST_SHAPES = 6
_SAY_NOTHING = frozenset(["the", "on", "of", "is", "at", "in", "for", "end", "set", *COUNTERS])


def plain_name(series: Series, word: str = "") -> str:
    """The split comes first. A number of the test set with no counter is an `eval_` result."""
    split, words = series.field.split, [word, *series.field.name.split("_")]
    if "best" in words:
        return "_".join(filter(None, ["best", split, *(w for w in words if w != "best")]))
    if split in ("test", "eval") and not series.layout.counter:
        split, words = "eval", [word, *(w for w in words[1:] if w != "final")]
    return "_".join(filter(None, [split, *words]))


def name_all(sound: Iterable[Series]) -> dict[int, str]:
    """Each one's name, by its number. One that no word tells from another has none."""
    rivals = defaultdict(list)
    for series in sound:
        rivals[plain_name(series)].append(series)
    claims = defaultdict(list)
    for group in (group for group in rivals.values() if len(group) <= _MOST_SHAPES):
        for series, word in _told_apart(group):
            claims[plain_name(series, word)].append(series.number)
    return {numbers[0]: name for name, numbers in claims.items() if len(numbers) == 1}


def _told_apart(group: Sequence[Series]) -> Iterator[tuple[Series, str]]:
    """Each with a word that only it has. A result at the end does not rename a curve."""
    curves = [series for series in group if not series.is_lone]
    words = {series.number: _words(series, is_after_curves=bool(curves)) for series in group}
    for series in group:
        others = [other for other in (group if series.is_lone else curves) if other is not series]
        own, theirs = words[series.number], {w for other in others for w in words[other.number]}
        yield series, next((word for word in own if word not in theirs), own[0]) if others else ""


def _words(series: Series, is_after_curves: bool) -> list[str]:
    """What its steps count, and then the other words of its line."""
    counter = series.layout.counter or ("final" * is_after_curves if series.is_lone else "epoch")
    free = (word for word in series.field.own_words if word not in _SAY_NOTHING)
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
