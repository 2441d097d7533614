"""Guesses which numbers in a line of output are metrics, and what they are called.

A line is split into numbers and the labels before them. A number is a metric if its label is a
short name with a well-known word in it, such as `loss`. When in doubt, we take nothing.
"""

import re
from collections import Counter
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

# The digits in `f1`, `top-5` and `mAP@0.5` are parts of names. The first check is for speed.
_NUMBER = re.compile(
    r"""(?=[-\d.ni])(?<![\w.@])(?<!\w-)(?<!top\ )
        (-?(?: (?:[1-9]\d{0,2}(?:,\d{3})+(?!\d) | \d+ | (?=\.\d)) (?:\.\d+)? (?:e[-+]?\d+)?
             | nan\b | inf\b ))""",
    re.VERBOSE,
)
_METRIC = re.compile(
    r"""[a-z]{0,5}loss|acc(uracy)?|ppl|perplexity|bp[bcd]|nll|elbo|kld?|entropy|r?mse|mae|mape|r2
      | f1|(ro?c?)?auc|auroc|auprc|precision|prec|recall|m?ap|m?iou|dice|bleu|rougel?|[wc]er|psnr
      | ssim|lpips|fid|ndcg|mrr|reward|rew|return|score|m?err(or)?|top[15]|spearmanr?|pearson
      | mcc|em|exact|corr""",
    re.VERBOSE,
)
#: These are metrics only beside another, since they are settings or messages just as often.
_DOUBTFUL = re.compile(r"lr|learning_rate|(g|grad_)?norm|error|entropy|kl|precision|return")
#: A name with one of these is a setting, a time, a size or a piece of a sentence.
_NOT_A_METRIC = re.compile(
    r"""weights?|w|scaler?|scaling|coeff?(icient)?|lambda|alpha|beta|gamma|factor|mult(iplier)?
      | thr(esh(old)?)?|target|goal|tol(erance)?|patience|delta|margin|smoothing|decay|clip|eps
      | fn|func(tion)?|type|mode|mixed|every|interval|freq(uency)?|steps|epochs|iters|num|n|count
      | size|dim|len(gth)?|time|eta|elapsed|mem(ory)?|version|seed|code|status|line|default|initial
      | expected|previous|prev|old|baseline|paper|chance|setting|set_to|using|use|loading|loaded
      | from|to|by|than|if|when|until|not|no|a|an|and|or|with|for|in|should|must|will|above|below
      | improved|decreased|increased|dropped|reached|cuda|warning|assert|self|args?|cfg|config
      | once|exceeds|reaches|would|over|under|least|most|stop(ping)?""",
    re.VERBOSE,
)
_FILLER = frozenset(["the", "on", "of", "is", "set", "data", "avg", "average", "info", "current"])
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(["val", "vali", "valid", "validation", "validating"], "val")
_SPLITS |= dict.fromkeys(["eval", "evaluation", "evaluating"], "eval") | {"dev": "dev"}
_SPLIT = re.compile(rf"(?<![\w./:-])({'|'.join(_SPLITS)})(?![\w./-])")
_NAME = re.compile(
    r"""(?:^|(?<=[^\w/@.\ -])|(?<=\ \ )|(?<=\ -\ ))[-.\ ]*
        ([a-z](?:[\w/@.-]|\ (?![\ -]))*?) (?:\ ?\(%\))? ['"]?    # the name
        (?:\s*[:=|│]\s*|\s+) (?:tensor\(|'|np.float\d\d\()?$""",
    re.VERBOSE,
)
_COUNTER = re.compile(
    r"(?<![a-z_])(?<!per )(?:global_)?(?:(epoch|ep|round)|(step|it|iter|iteration|episode|update))"
    r"""['"]?[\s:=#\[(]*$"""
)
_UNIT = re.compile(r"[\w/]|[.:,]$|[.-]\w| ?(m?s|sec(ond)?s?|min(ute)?s?|[kmg]i?b|it/s)\b(?![:=])")
_PROGRESS = re.compile(r"\[ *#/ *#\]|batch:? #")
_OF_A_CHECKPOINT = re.compile(r"\b(load|resum|restor|sav)(ed|ing)\b")
_MOST_WORDS = 5


class Reading(NamedTuple):
    values: dict[str, float]
    #: The line's epoch, and its step, iteration or episode.
    epoch: int | None = None
    step: int | None = None


def guess(line: str, heading: str = "") -> Reading:
    """The metrics in a line. `heading` is the split, such as `test`, that the line above named."""
    parts = _NUMBER.split(line.lower())
    if not (numbers := parts[1::2]):
        return Reading({})
    shape = tuple(parts[::2]), tuple([n.replace(",", "").lstrip("-").isdecimal() for n in numbers])
    names, *counters = _plan(*shape, heading)
    if not names:
        return Reading({})
    found = [float(number.replace(",", "")) for number in numbers]
    values = {
        name: found[at] / found[at + 1] if is_ratio else found[at]
        for name, at, is_ratio in names
        if not is_ratio or 0 <= found[at] <= found[at + 1] > 0
    }
    return Reading(values, *[None if at is None else as_step(found[at]) for at in counters])


def as_step(number: float) -> int | None:
    return int(number) if 0 <= number < 2**53 else None


def split_in_heading(line: str) -> str:
    """`test` for a line such as `Test results:`, which says what the next lines are about."""
    found = len(line) < 40 and not _NUMBER.search(line) and _SPLIT.search(line.lower())
    return _SPLITS[found[1]] if found and line.rstrip().endswith((":", "*", "=")) else ""


@lru_cache(maxsize=1024)
def _plan(
    labels: tuple[str, ...], is_whole: tuple[bool, ...], split: str
) -> tuple[list[tuple[str, int, bool]], int | None, int | None]:
    """Each metric's name, place and whether it is a ratio, and the places of the epoch and step.

    It is the same for all the lines of one `print`, so it is worked out once.
    """
    places: dict[int | None, int] = {}
    for at, whole in enumerate(is_whole):
        if whole and (counter := _COUNTER.search(labels[at][-40:])):
            places.setdefault(counter.lastindex, at)
    if labels[0] == "[" and labels[1].startswith("]\t") and is_whole[0]:  # XGBoost and LightGBM
        places[2] = 0
    is_under_way = bool(places or _PROGRESS.search("#".join(labels)))

    names = []
    for at, (label, after) in enumerate(pairwise(labels)):
        if _OF_A_CHECKPOINT.search(label):
            break
        split = next((_SPLITS[word] for word in reversed(_SPLIT.findall(label))), split)
        words = _words(label)
        is_ratio = after == "/" and is_whole[at] and words[-1:] in (["acc"], ["accuracy"])
        is_bare = is_whole[at] and not (is_ratio or places or after.lstrip().startswith("%"))
        is_last = at == len(is_whole) - 1
        if words and not is_bare and (is_ratio or not _UNIT.match(after + " " * is_last)):
            names.append((_name(words, split, is_under_way), at, is_ratio))
    uses = Counter(name for name, _, _ in names)
    if all(map(_DOUBTFUL.fullmatch, uses)) and not (places and uses.keys() & {"error", "return"}):
        names = []
    return [found for found in names if uses[found[0]] == 1], places.get(1), places.get(2)


def _words(label: str) -> list[str]:
    """The words of the name that a label ends in, if it is that of a metric."""
    found = _NAME.search(label[-80:].replace("'s ", " ").removeprefix("s "))
    name = re.sub(r"\btop[- ](?=\d)", "top", found[1]) if found else ""
    words = [w for w in re.split(r"[\W_]+", name) if w and w not in _FILLER]
    is_known = _DOUBTFUL.fullmatch("_".join(words)) or any(
        _METRIC.fullmatch(word) or _METRIC.fullmatch(word.rstrip("0123456789")) for word in words
    )
    is_sound = len(words) <= _MOST_WORDS and not any(map(_NOT_A_METRIC.fullmatch, words))
    return words if is_known and is_sound else []


def _name(words: list[str], split: str, is_under_way: bool) -> str:
    """The split comes first. A result on the test set, outside any loop, is an `eval_` result."""
    own = [_SPLITS[word] for word in words if word in _SPLITS]
    rest = "_".join(word for word in words if word not in _SPLITS and word != "best")
    if rest in ("lr", "learning_rate") or rest.endswith("norm"):
        return rest
    split = own[0] if own else split
    if "best" in words:
        return "_".join(filter(None, ["best", split, rest]))
    if not is_under_way and split in ("test", "eval"):
        return f"eval_{rest.removeprefix('final_')}"
    return f"{split}_{rest}" if split else rest
