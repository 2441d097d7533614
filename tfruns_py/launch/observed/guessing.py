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
      | mcc|em|exact|corr|xent|hits|accuracies""",
    re.VERBOSE,
)
#: These are metrics only beside another, since they are settings or messages just as often.
_DOUBTFUL = re.compile(r"lr|learning_rate|(g|grad_)?norm|error|entropy|kl|precision|return|cost")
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
_SPLIT = re.compile(rf"(?:(?<![\w./:-])|(?<=epoch:))({'|'.join(_SPLITS)})(?![\w./-])")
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
_BEFORE_COUNTER = re.compile(r" (at|after|in|for|@) \w+ ?$")
#: The end of the time before a name, as in `0.4s. Loss` and `10:12 AM loss`.
_END_OF_TIME = re.compile(r"^(m?s\.?| [ap]m) ")
_UNIT = re.compile(r"[\w/]|[.:,]$|[.-]\w| ?(m?s|sec(ond)?s?|min(ute)?s?|[kmg]i?b|it/s)\b(?![:=])")
_BATCH = re.compile(r"(\[ *|\]\()#/$|\bbatch:? #.?$")
SETTINGS = r"namespace|config(uration)?|cfg|arg(ument)?s|opt(ion)?s|settings|h(yper.?)?param\w*"
#: The numbers after such a label are a checkpoint's, a record's, one class's, or settings.
_ENDS_THE_METRICS = re.compile(
    r"\b(load|resum|restor|sav|improv)(ed|ing)\b|\bnew best\b|@\[|\b(class|label)\W*$|\.{4} +$"
    rf"|\b({SETTINGS})\W*[({{]"
)
#: These give away a list of settings, unless its line is that of an epoch or a step.
TYPICAL_SETTING = re.compile(r"(_size|epochs|_dir|_decay|_workers|_layers)\W?\s*[:=]")
_MOST_WORDS = 5


class Reading(NamedTuple):
    values: dict[str, float]
    #: The line's epoch, and its step, iteration or episode.
    epoch: int | None = None
    step: int | None = None
    #: How far the progress bar or the evaluation that showed it had got.
    bar: int | None = None


def guess(line: str, heading: str = "", is_under_way: bool = False) -> Reading:
    """The metrics in a line. `heading` is the split, such as `test`, that the line above named.

    `is_under_way` says that the line is one of a loop, as a progress bar is, and so no result.
    """
    parts = _NUMBER.split(line.lower())
    if not (numbers := parts[1::2]):
        return Reading({})
    shape = tuple(parts[::2]), tuple([n.replace(",", "").lstrip("-").isdecimal() for n in numbers])
    names, *counters = _plan(*shape, heading, is_under_way)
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


def split_in(text: str) -> str:
    """`val` for a text such as `Validation results`."""
    found = _SPLIT.search(text.lower().rstrip(". "))
    return _SPLITS[found[1]] if found else ""


@lru_cache(maxsize=1024)
def _plan(
    labels: tuple[str, ...], is_whole: tuple[bool, ...], split: str, is_under_way: bool
) -> tuple[list[tuple[str, int, bool]], int | None, int | None, int | None]:
    """Each metric's name, place and whether it is a ratio, and the places of a `Reading`'s counts.

    It is the same for all the lines of one `print`, so it is worked out once.
    """
    places: dict[int | None, int] = {}
    for at, whole in enumerate(is_whole):
        if whole and (counter := _COUNTER.search(labels[at][-40:])):
            places.setdefault(counter.lastindex, at)
    if labels[0] == "[" and labels[1].startswith("]\t") and is_whole[0]:  # XGBoost and LightGBM
        places[2] = 0
    batches = [
        at
        for at, (label, after) in enumerate(pairwise(labels))
        if is_whole[at]
        and at != places.get(1, places.get(2))
        and _BATCH.search(f"{label[-20:]}#{after[:1]}")
    ]
    is_evaluation = batches and split_in("".join(labels[: batches[0] + 1])) not in ("", "train")
    if batches and 1 in places and not is_evaluation:
        places.setdefault(2, batches[0])
    is_under_way = is_under_way or bool(places or batches)
    if not is_under_way and any(map(TYPICAL_SETTING.search, labels)):
        return [], None, None, None

    names: list[tuple[str, int, bool]] = []
    for at, (label, after) in enumerate(pairwise(labels)):
        if _ENDS_THE_METRICS.search(label):
            break
        split = next((_SPLITS[word] for word in reversed(_SPLIT.findall(label))), split)
        if at in places.values():
            continue
        if at - 1 in places.values() and label.strip() == ":":  # as in `loss at step 10: 0.3`
            words = _words(_BEFORE_COUNTER.sub(": ", labels[at - 1]))
        else:
            words = _words(label, follows_metric=bool(names and places) and not is_whole[at])
        is_ratio = after == "/" and is_whole[at] and words[-1:] in (["acc"], ["accuracy"])
        is_last = at == len(is_whole) - 1
        is_cell = label.rstrip().endswith("|") and after.strip() == "|"
        is_bare = is_whole[at] and not (is_ratio or places or is_cell or after.lstrip()[:1] == "%")
        # In `Test: [9/48] Acc 75.0 (71.2)`, the result is the running mean, and not the batch's.
        has_mean = not is_last and after.strip() == "(" and labels[at + 2].startswith(")")
        at += bool(has_mean and is_evaluation and not is_whole[at + 1])
        is_row = not is_last and after.isspace() and len(after) > 2
        if (
            words
            and not (is_bare or is_row)
            and (is_ratio or not _UNIT.match(after + " " * is_last))
        ):
            names.append((_name(words, split, is_under_way), at, is_ratio))
    uses = Counter(name for name, _, _ in names)
    if all(map(_DOUBTFUL.fullmatch, uses)) and not (
        places and uses.keys() & {"error", "return", "cost"}
    ):
        names = []
    names = [found for found in names if uses[found[0]] == 1]
    return names, places.get(1), places.get(2), batches[0] if is_evaluation else None


def _words(label: str, follows_metric: bool = False) -> list[str]:
    """The words of the name that a label ends in, if it is that of a metric.

    After a metric in an epoch's line, a split alone is one too: `Loss: 1.9, Val: 0.28`.
    """
    found = _NAME.search(_END_OF_TIME.sub("", label)[-80:].replace("'s ", " "))
    name = re.sub(r"\btop[- ](?=\d)", "top", found[1]) if found else ""
    words = [w for w in re.split(r"[\W_]+", name) if w and w not in _FILLER]
    if follows_metric and "_".join(words) in _SPLITS:
        return words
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
    return "_".join(filter(None, [split, rest]))
