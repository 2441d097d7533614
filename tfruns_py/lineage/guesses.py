"""Guesses from the name of a file or a flag, for where the order of reads and writes is not enough.

The endings of data and model files are in `common/touches.py`.
"""

import os
import re
from collections.abc import Iterator
from typing import Any

from tfruns_py.common import looks_like_data
from tfruns_py.rundir import Lineage
from tfruns_py.workspace import full_path

# Names of files

_CACHE = re.compile(r"(?<![a-z])cache", re.IGNORECASE)
_RESULTS = re.compile(r"result|metric|score|summar|histor|leaderboard|(?<![a-z])logs?\b", re.I)
_SAVED_IN_TRAINING = re.compile(r"(best|epoch|last|latest)(?![a-z])", re.IGNORECASE)
#: `model.bin` and the like are left out, since downloads have those names.
_SAVED_MODEL = re.compile(
    r"""(best | checkpoint | ckpt | epoch | final | last | latest | state | weights?
         | model(?!\.(bin|onnx|safetensors)))(?![a-z])""",
    re.IGNORECASE | re.VERBOSE,
)
_OUTPUT_FOLDER = re.compile(r"(^|/)(checkpoints?|ckpts?|out|outputs?)$")
_IN_DATA_FOLDER = re.compile(r"(\.\./)*data(sets?)?/")


def guess_checkpoint(path: str, time: float, first_point: float | None, is_read_back: bool) -> bool:
    """Whether a file that a run wrote at `time` is a checkpoint, and not a download or a cache.

    A telling name decides. Otherwise a checkpoint is a file written after the run's first logged
    point or, in a run with no curve, a file that the run did not read back.
    """
    folder, _, name = path.rpartition("/")
    if _CACHE.search(name):
        return False
    may_be_download = is_read_back and (first_point or os.path.isabs(path))
    is_named = (_SAVED_IN_TRAINING if may_be_download else _SAVED_MODEL).match(name)
    is_in_outputs = _OUTPUT_FOLDER.search(folder) and not is_read_back
    if (is_named or is_in_outputs) and not looks_like_data(path):
        return True
    return time >= first_point if first_point else not (is_read_back or _IN_DATA_FOLDER.match(path))


def looks_like_results(path: str) -> bool:
    return bool(_RESULTS.search(os.path.basename(path)))


def looks_like_data_or_cache(path: str) -> bool:
    return looks_like_data(path) or "cache" in os.path.basename(path).lower()


def is_in_a_cache(path: str) -> bool:
    return bool(_CACHE.search(path))


def looks_like_a_log(path: str) -> bool:
    return path.endswith((".csv", ".jsonl", ".log"))


# Names of flags

#: As in `--resume_from`: the value is a checkpoint to load, and not a place to write.
LOAD_FLAG = re.compile(
    r"(?<![a-z])(resum|restor|load|init|pretrain|teacher|from|model.name|base.model)", re.I
)
#: As in `--save_dir`: the value may be a path to write to.
_PATH_FLAG = re.compile(
    r"""(dir|directory|folder|path|file|filename|prefix)$
      | (^|[._-])(o|out|outputs?|save|logs?|dest|ckpt|checkpoints?|results?|root|to)$""",
    re.VERBOSE | re.IGNORECASE,
)
#: As in `--work_dir`: the path is for the run's output, and not for its data.
_OUTPUT_FLAG = re.compile(r"(^|[._-])(o$|out|save|log|result|ckpt|checkpoint|work|exp|run)", re.I)
#: As in `--run_name`: the value may be one part of a path to write to.
_RUN_NAME_FLAG = re.compile(r"(^|[._-])(run|exp|experiment|job)[._-]?(name|id)$", re.IGNORECASE)
#: As in `--model`: a hyperparameter, even if its value appears in an output's path.
_KIND_FLAG = re.compile(r"(arch|backbone|data|dataset|env|model|task)([._-]?(id|name).*)?$", re.I)


def guess_output_flags(flags: dict[str, Any], lineage: Lineage, logs: list[str]) -> Iterator[str]:
    """The flags whose value is a path to one of the run's outputs, and to none of its inputs."""
    outputs = [*logs, *(each.path for each in lineage.writes if each.is_checkpoint or each.is_log)]
    own_data = [each.path for each in lineage.writes if each.is_own_data]
    inputs = [read.path for read in lineage.lasting_reads]
    for name, value in flags.items():
        if isinstance(value, str) and (path := _path_given(name, value, lineage.was_in)):
            is_for_data = any(map(path.search, own_data)) and not _OUTPUT_FLAG.search(name)
            written = outputs if is_for_data else [*outputs, *lineage.folders, *own_data]
            if any(map(path.search, written)) and not any(map(path.search, inputs)):
                yield name


def _path_given(name: str, value: str, project: str) -> re.Pattern[str] | None:
    """A pattern for the paths that a flag's value may name. None if the flag names no path."""
    if not value.strip("./") or "\0" in value or _KIND_FLAG.search(name):
        return None
    if _RUN_NAME_FLAG.search(name):
        return re.compile(rf"(^|/){re.escape(value)}($|[/._-])")
    if not (_PATH_FLAG.search(name) or "/" in value):
        return None
    full = full_path(project, os.path.expanduser(value))
    spellings = "|".join(map(re.escape, (str(full), os.path.relpath(full, project))))
    start = "^" if "/" in value else "(^|/)"  # a bare name may be put in some folder
    return re.compile(rf"{start}({spellings})($|[/._-])")
