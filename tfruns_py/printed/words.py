"""What the words in a training script's output mean."""

import re
from collections.abc import Iterable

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
#: Alone, these are messages or settings as often as metrics.
DOUBTFUL = frozenset(["entropy", "precision", "kl", "error", "return", "cost", "hr", "em"])
#: These count only beside a metric, and belong to no split.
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
#: What follows on the line is a checkpoint's, a record's, one class's or a list of settings.
ENDS_THE_METRICS = re.compile(
    r"\b(load|resum|restor|sav|improv)(e|ed|ing)\b|\bnew best\b|\b(class|label)\W*$|@\["
    r"|\b(namespace|config(uration)?|cfg|arg(ument)?s|opt(ion)?s|settings|h(yper.?)?param\w*)"
    r"\W*[({]"
)
#: These are left out of a name. They may still tell two lines apart.
FILLERS = frozenset(["the", "on", "of", "is", "set", "data", "avg", "average", "current"])
#: These change from one line of a `print` to the next, or say nothing: a log's date and level.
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
#: After one of these, such a word names a setting or a rate, as in `max steps` or `ms/batch`.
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


def is_metric(name: str) -> bool:
    words = name.split("_")
    is_known = any(METRIC.fullmatch(w) or METRIC.fullmatch(w.rstrip("0123456789")) for w in words)
    return is_known and may_be_metric(name) and len(words) <= _MOST_WORDS


def may_be_metric(name: str) -> bool:
    return not any(SETTING.fullmatch(w) or NO_METRIC.fullmatch(w) for w in name.split("_"))


def is_setting(name: str) -> bool:
    return bool(COMPANION.fullmatch(name)) or any(map(SETTING.fullmatch, name.split("_")))


def split_of(words: Iterable[str]) -> str:
    """The one split that these words name, if they do. In `evaluating test` that is the second."""
    found = {SPLITS[word] for word in words if word in SPLITS}
    found = found - {"eval"} or found
    return found.pop() if len(found) == 1 else ""


def split_in(text: str) -> str:
    """`val` for a text such as `Validation results`, but nothing for `train.py` or `data/test`."""
    return split_of(re.findall(r"(?<![\w./:-])[a-z]+(?![\w/]|[.-]\w)", text.lower()))
