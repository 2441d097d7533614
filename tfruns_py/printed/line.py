"""Parses one line of output into its counters and its named numbers.

A line is split into numbers and the labels between them. The meaning of the numbers depends only on
the labels, so it is worked out once for each `print` statement, and cached as a `Layout`.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

_MOST_WORDS = 5
#: A metric's name has one of these words, perhaps with digits after it, as in `acc5`.
METRIC = re.compile(
    r"""[a-z]{0,7}loss[a-z]?|acc|accuracy|accuracies|ppl|perplexity|bp[bcd]|nll|elbo|kld?|xent
      | r?mse|mae|s?mape|mase|rse|rae|r2|f1|(ro?c?)?auc|auroc|auprc|prec|recall|m?ap|[a-z]{0,2}iou
      | dice|bleu|rougel?|[wc]er|psnr|ssim|lpips|fid|ndcg|mrr|hits|hr|rewards?|rew|score|top[15]
      | m?err[dg]?|spearmanr?|pearson|mcc|kappa|corr|em|(x|cross)?entropy|precision|returns?|error
      | cost""",
    re.VERBOSE,
)
#: On their own, these words appear in messages and settings as often as in metrics.
DOUBTFUL = frozenset(["entropy", "precision", "kl", "error", "return", "cost", "hr", "em"])
#: These names are recorded only on a line with a metric, and never get a split as a prefix.
COMPANION = re.compile(r"(base_)?lr|learning_rate|(g|grad_)?norm")
#: A name with one of these is a setting.
SETTING = re.compile(
    r"""weights?|w|scaler?|scaling|coeff?(icient)?|lambda|alpha|beta\d?|gamma|factor|mult(iplier)?
      | thr(esh(old)?)?|target|goal|tol(erance)?|patience|delta|margin|smoothing|decay|clip|eps
      | fn|func|type|mode|mixed|every|interval|freq(uency)?|epochs|iters|size|dim|seed|dropout
      | layers|workers|wd|momentum|default|args?|cfg|config""",
    re.VERBOSE,
)
#: A name with one of these is a time, a count or a piece of a sentence.
NO_METRIC = re.compile(
    r"""steps|num|n|count|len(gth)?|time|eta|elapsed?|ms|secs?|speed|fps|mfu|mem(ory)?|version|code
      | status|line|initial|expected|previous|prev|old|baseline|paper|chance|setting|using|use|from
      | to|by|than|if|when|until|not|no|a|an|and|or|with|for|in|should|must|will|would|above|below
      | over|under|least|most|once|decreased|increased|dropped|reached|reaches|exceeds|stop(ping)?
      | cuda|warning|assert|self""",
    re.VERBOSE,
)
#: The rest of the line is about a checkpoint, a best value, a single class or the settings.
ENDS_THE_METRICS = re.compile(
    r"\b(load|resum|restor|sav|improv)(e|ed|ing)\b|\bnew best\b|\b(class|label)\W*$|@\["
    r"|\b(namespace|config(uration)?|cfg|arg(ument)?s|opt(ion)?s|settings|h(yper.?)?param\w*)"
    r"\W*[({]"
)
#: These are left out of a name. They may still tell two lines apart.
FILLERS = frozenset(["the", "on", "of", "is", "set", "data", "avg", "average", "current"])
#: Words to ignore: parts of a log's date, and of a tensor's `repr`.
NOISE = re.compile(
    r"""jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun|[ap]m|days?
      | db|tensor|array|np|float|device|dtype|grad_fn""",
    re.VERBOSE,
)
SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "vali", "valid", "validation", "validating", "validate"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["eval", "evaluation", "evaluating"], "eval"),
    "dev": "dev",
}
#: The word for a counter, and what it counts.
COUNTERS = {
    **dict.fromkeys(["epoch", "ep", "round"], "epoch"),
    **dict.fromkeys(["step", "steps", "timestep", "timesteps", "update", "updates"], "step"),
    **dict.fromkeys(["it", "itr", "itrs", "iter", "iters", "iteration", "iterations"], "iter"),
    **dict.fromkeys(["batch", "minibatch"], "batch"),
    "episode": "episode",
}
#: After one of these words, a counter's word is a setting or a rate: `max steps`, `ms/batch`.
NO_COUNTER = re.compile(
    r"per|ms|sec|max|min|start|every|last|warmup|accumulation|log|decay|episode|skipped"
)

#: The digits in `f1`, `top-5` and `mAP@0.5` are parts of names. The first check is for speed.
NUMBER = re.compile(
    r"""(?=[-\d.ni])(?<![\w.@])(?<![a-z]-)(?<!top\ )
        (-?(?: (?:[1-9]\d{0,2}(?:,\d{3})+(?!\d) | \d+ | (?=\.\d)) (?:\.\d+)? (?:e[-+]?\d+)?
             | nan\b | inf\b ))""",
    re.VERBOSE,
)
#: What follows a number that is a time, a size or a part of a file's name.
UNIT = re.compile(
    r"\w+(/\w+)?|[.-]\w+| ?([mµu]?s|sec(ond)?s?|min(ute)?s?|hours?|[kmg]i?b|it/s)\b(?![:=])"
)
TQDM_TIMES = re.compile(r" \[\d[\d:]+[<,][^],]*(?:, *[?\d][^],]*)?(?P<postfix>.*?)\](?![,\]])")

#: A logger's prefix: everything up to the log level, or else a date.
_LOG_PREFIX = re.compile(r"^.{0,120}?\b(INFO|DEBUG)\b|^\W*\d\d/\d\d(?=[ ,]+\d\d:)")
#: A line with no counter and this many settings is a list of settings, and gives no numbers.
_SETTINGS_IN_A_LIST = 4
_GLUED = re.compile(r"loss(?=\d+\.\d)")
_PERCENT_BAR = re.compile(r" *\d+%\|[^|]*\|")
_TQDM_COUNT = re.compile(r"(?:^|(?<=[ |]))(\d+)(?:(/\d+)|[a-z]+)$")
_WORD = re.compile(r"[^\W_]+")
#: The name that a label ends in, and what may stand between it and its number.
_NAME = re.compile(
    r"""(?:^|(?<=[^\w/@.'\ -])|(?<=\ \ )|(?<=\ -\ ))[-.'\ ]*
        (?P<name>[a-z](?:[\w/@.'-]|\ (?![\ -]))*?(?:\ ?\([a-z%\ ]+\))?)['"]?
        (?:\s*[:=|│]\s*|\s+) (?:tensor\(|array\(|'|np.float\d\d\()? \[?$""",
    re.VERBOSE,
)
_BEFORE_COUNT = re.compile(r"(?P<name>[\w/ ]*?)(?:\([a-z]+\))?['\"]?[\s:=#\[(]*$")


class Field(NamedTuple):
    """A named number of a line."""

    place: int
    split: str
    name: str
    #: The words of the line without its numbers. Lines of the same `print` have the same shape.
    shape: str
    #: The words on the line that are not part of a name. They tell two series of one name apart.
    own_words: tuple[str, ...]
    #: The texts between the numbers of its line, up to its own, in lower case.
    labels: tuple[str, ...]
    is_metric: bool
    #: Whether it has decimals, or is a percentage or a ratio. Counts and most settings do not.
    is_measured: bool
    is_ratio: bool


class Layout(NamedTuple):
    """What the lines of one `print` share. `epoch` and `step` are indexes into their numbers."""

    fields: tuple[Field, ...] = ()
    epoch: int | None = None
    step: int | None = None
    has_total: bool = False
    #: What its finest counter counts, such as `epoch` or `step`.
    counter: str = ""
    #: Whether it counts the batches of an evaluation, so that its numbers are not final yet.
    is_evaluating: bool = False
    #: Whether it has a metric or an epoch.
    is_relevant: bool = False


class Line(NamedTuple):
    layout: Layout
    numbers: list[float]
    is_tqdm: bool

    def whole(self, place: int | None) -> int | None:
        return None if place is None else int(self.numbers[place])

    @property
    def total(self) -> int | None:
        count = self.layout.step
        return self.whole(count + 1) if count is not None and self.layout.has_total else None

    def value(self, field: Field) -> float:
        number = self.numbers[field.place]
        return number / (self.numbers[field.place + 1] or 1) if field.is_ratio else number


def read_line(text: str, split: str) -> list[Line]:
    """Parse a line. Text after a tqdm bar is a second `Line`. `split` is from a heading above."""
    if "INFO" in text or "DEBUG" in text or "/" in text:
        text = _LOG_PREFIX.sub("", text)
    text = _GLUED.sub("loss ", text.lower())
    text = _PERCENT_BAR.sub(" |", text) if "%|" in text else text
    if not (" [" in text and (times := TQDM_TIMES.search(text))):
        return [_read(text, split, is_tqdm=False)]
    rest, title = _read(text[times.end() :], split, is_tqdm=False), text[: times.start()]
    if not (count := _TQDM_COUNT.search(title)):  # the count is rounded, as in 1.2k
        return [rest]
    bar = f"{title[: count.start()]} | batch {count[1]}{count[2] or ''} | {times['postfix']}"
    return [_read(bar, "", is_tqdm=True), rest]


def _read(text: str, split: str, is_tqdm: bool) -> Line:
    parts = NUMBER.split(text)
    numbers = [number.replace(",", "") for number in parts[1::2]]
    is_whole = tuple([len(number) < 16 and number.isdecimal() for number in numbers])
    layout = _layout(tuple(parts[::2]), is_whole, split) if numbers else Layout()
    return Line(layout, list(map(float, numbers)), is_tqdm)


@lru_cache(maxsize=1024)
def _layout(gaps: tuple[str, ...], is_whole: tuple[bool, ...], split: str) -> Layout:
    """`gaps` are the texts before each number, and the one after the last."""
    units = [None, *(UNIT.match(gap) for gap in gaps[1:])]
    labels = [gap[unit.end() :] if unit else gap for gap, unit in zip(gaps, units, strict=True)]
    end = next((n for n, label in enumerate(labels) if ENDS_THE_METRICS.search(label)), None)
    places = [at for at in range(len(is_whole))[:end] if not units[at + 1]]
    counters = _counters(labels, [at for at in places if is_whole[at]])
    epoch = next((at for at, word in counters.items() if word == "epoch"), None)
    count = next((at for at, word in counters.items() if word != "epoch"), None)
    has_total = count is not None and _has_total(labels, count) and is_whole[count + 1]
    counted_split = split_in(" ".join(labels[: (count or 0) + 1]))
    is_evaluating = has_total and counted_split not in ("", "train")

    names: dict[int, tuple[str, list[str]]] = {}
    free_words: list[str] = []
    last: list[str] = []
    for at in range(max(places, default=-1) + 1):
        label = labels[at]
        if at - 1 in counters and label.strip() == ":":  # as in `loss at step 10: 0.3`
            label = re.sub(r" (at|after|@) \w+ ?$", ": ", labels[at - 1])
        found = _NAME.search(label[-80:]) if at in places and at not in counters else None
        words = _words(found["name"]) if found and _stands_alone(labels, is_whole, at) else []
        if is_whole[at] and words[:1] == words[-1:] and split_of(words) and not last:
            words = []  # a heading, as in `Train: 3 [10/40]`
        before = label.removesuffix(found[0]) if found and words else label
        free_words += _words(before)
        split = split_in(before) or split
        if len(words) == 1 and words[0] in SPLITS and last[-1:] and last[-1] in SPLITS:
            words = [*last[:-1], *words]  # as in `accuracy train 0.9, test 0.8`
        if words:
            own = split_of(words)
            # In `val loss 0.3, acc 0.9` the acc is val's. After `train loss` its split is unknown.
            if own and found and re.match(r"[a-z]+\.? ", found["name"]) and words[0] in SPLITS:
                split = "" if own == "train" and split != "train" else own
            names[at], last = (own or split, words), words
    free_words += [word for word in _words(" ".join(labels[len(is_whole) :])) if word in SPLITS]
    counter = "" if not counters else "epoch" if count is None else counters[count]
    fields = _fields(labels, is_whole, names, free_words, counter)
    is_relevant = epoch is not None or any(field.is_metric for field in fields)
    return Layout(fields, epoch, count, has_total, counter, is_evaluating, is_relevant)


def _counters(labels: list[str], wholes: list[int]) -> dict[int, str]:
    """What each counter on the line counts, by its index among the line's numbers."""
    counters: dict[int, str] = {}
    unnamed = []
    for at in wholes:
        if re.search(r"\bbest|\bhighest", labels[at]):  # that counter refers to an earlier step
            break
        found = _BEFORE_COUNT.search(labels[at][-40:])
        words = _WORD.findall(found["name"]) if found else []
        *_, before, word = "", "", *(w for w in words if w not in SPLITS and w != "num")
        if word in COUNTERS and not NO_COUNTER.fullmatch(before):
            counters[at] = COUNTERS[word]
        elif not word and _has_total(labels, at) and not labels[at].endswith("/"):
            is_tally = at > 0 and at - 1 not in wholes and re.fullmatch(r"[ %]*\( *", labels[at])
            unnamed += [] if is_tally or labels[at + 2].startswith("/") else [at]
    if len(unnamed) > 1 and "epoch" not in counters.values():  # as in `[1/25][50/1583]`
        counters[unnamed.pop(0)] = "epoch"
    if not counters and wholes[:1] == [0]:
        if labels[0] == "[" and wholes[1:2] == [1] and labels[1].strip() == ",":  # `[1, 2000] loss`
            counters = {0: "epoch", 1: "batch"}
        elif (labels[0], labels[1][:2]) in (("[", "]\t"), ("", " |")):  # `[10]\t`, `10 | loss`
            counters = {0: "iter"}
    return dict(sorted((counters | dict.fromkeys(unnamed[:1], "batch")).items()))


def _has_total(labels: list[str], at: int) -> bool:
    return at + 2 < len(labels) and labels[at + 1].strip() in ("/", "of")


def _stands_alone(labels: list[str], is_whole: tuple[bool, ...], at: int) -> bool:
    """Whether a number is a value, and not part of a time, a change, a pair or a row."""
    after, has_next = labels[at + 1], at + 1 < len(is_whole)
    if labels[at].endswith("["):  # an array of one
        return after.lstrip(".").startswith("]")
    if _has_total(labels, at):
        return is_whole[at] and is_whole[at + 1]
    if has_next and after.strip(" ,") == "":
        return not is_whole[at] and is_whole[at + 1]
    return not (re.match(r"[ %]*[-=]+>", after) or (is_whole[at] and after.startswith(":")))


def _words(text: str) -> list[str]:
    text = re.sub(r"\btop[- ](?=\d)", "top", text).replace("'s ", " ")
    return [word for word in _WORD.findall(text) if not NOISE.fullmatch(word)]


def _fields(
    labels: list[str],
    is_whole: tuple[bool, ...],
    names: dict[int, tuple[str, list[str]]],
    free_words: list[str],
    counter: str,
) -> tuple[Field, ...]:
    fields: list[Field] = []
    free_words = [SPLITS.get(word, word) for word in free_words if word.isalpha()]
    for at, (split, words) in names.items():
        name = "_".join(w for w in words if w not in FILLERS and w not in SPLITS)
        if "avg" in words and (split, words[1:]) in names.values():  # and the batch's value
            name = f"avg_{name}"
        is_ratio = _has_total(labels, at)
        is_measured = not is_whole[at] or is_ratio or labels[at + 1].lstrip().startswith("%")
        is_metric = _is_metric(name) and (not is_ratio or name.endswith(("acc", "accuracy")))
        # A split may stand alone as a name, as in `epoch 1, loss 1.9, val 0.28`.
        if not name and words[-1] in SPLITS and counter and is_measured:
            is_metric = any(field.is_metric for field in fields)
        # A name of another split that is printed only sometimes, as `val_loss`, keeps the shape.
        beside = [
            "_".join(other_words)
            for other, other_words in names.values()
            if other == split or other in ("", "train")
        ]
        shape = " ".join([*free_words, "{" * ("{" in "".join(labels[: at + 1])), *beside])
        own_words = (*free_words, *(w for w in words if w in FILLERS))
        split = "" if COMPANION.fullmatch(name) else split
        if name or is_metric:
            texts = tuple(labels[: at + 1])
            fields.append(
                Field(at, split, name, shape, own_words, texts, is_metric, is_measured, is_ratio)
            )
    uses = Counter((field.split, field.name) for field in fields)
    if not counter and sum(is_setting(field.name) for field in fields) >= _SETTINGS_IN_A_LIST:
        return ()
    is_sure = any(field.is_metric and field.name not in DOUBTFUL for field in fields)
    return tuple(
        field._replace(is_metric=is_sure or (field.is_metric and bool(counter or field.split)))
        if field.name in DOUBTFUL or COMPANION.fullmatch(field.name)
        else field
        for field in fields
        if uses[field.split, field.name] == 1
    )


# What the words mean


def _is_metric(name: str) -> bool:
    words = name.split("_")
    is_known = any(METRIC.fullmatch(w) or METRIC.fullmatch(w.rstrip("0123456789")) for w in words)
    return is_known and may_be_metric(name) and len(words) <= _MOST_WORDS


def may_be_metric(name: str) -> bool:
    return not any(SETTING.fullmatch(w) or NO_METRIC.fullmatch(w) for w in name.split("_"))


def is_setting(name: str) -> bool:
    return bool(COMPANION.fullmatch(name)) or any(map(SETTING.fullmatch, name.split("_")))


def split_of(words: Iterable[str]) -> str:
    """The split that these words name, or "" unless there is just one. `test` beats `eval`."""
    found = {SPLITS[word] for word in words if word in SPLITS}
    found = found - {"eval"} or found
    return found.pop() if len(found) == 1 else ""


def split_in(text: str) -> str:
    """`val` for a text such as `Validation results`, but nothing for `train.py` or `data/test`."""
    return split_of(re.findall(r"(?<![\w./:-])[a-z]+(?![\w/]|[.-]\w)", text.lower()))
