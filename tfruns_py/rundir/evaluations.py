"""Saves and reads the results that later evaluations have added to a run.

Each evaluation is one small file, so its results join the run's row all at once or not at all.
"""

import contextlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tfruns_py.common import EVALUATION, Request, RunPaths, flatten, mask, plain, saved_request
from tfruns_py.rundir.journal import read_journal
from tfruns_py.rundir.record import load_record, next_timestamp, write_announced
from tfruns_py.tracking import result_name


@dataclass(frozen=True)
class Evaluation:
    #: The name of the evaluation's directory, in the run's `evaluations` folder.
    id: str
    start: float
    command: list[str]
    #: The last, least and greatest value of each result column. The names include `label`.
    results: dict[str, list[float]] = field(default_factory=dict)
    properties: dict[str, object] = field(default_factory=dict)
    #: The files that the evaluation added to the run.
    files: list[str] = field(default_factory=list)
    script: str | None = None
    #: The flags that were passed, and the flags that were used. Output paths are None.
    given: dict[str, Any] = field(default_factory=dict)
    flags: dict[str, Any] = field(default_factory=dict)
    #: The prefix that the user asked for, and the prefix in use, which may be automatic.
    prefix: str | None = None
    label: str = ""
    #: The names of its images and tables, including `label`.
    media: list[str] = field(default_factory=list)
    #: The ids of the earlier evaluations that this one repeats. They are ignored from now on.
    replaces: list[str] = field(default_factory=list)
    #: For each flag or argument that is specific to the run, such as its checkpoint's path: a
    #: general form that is the same for other runs.
    general: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The names of its results and media, which can clash with another evaluation's."""
        return [*self.results, *(f"media_{name}" for name in self.media)]

    @property
    def arguments(self) -> list[str]:
        """The command-line arguments after the script's name."""
        name = Path(self.script or "").name
        at = next((n for n, word in enumerate(self.command) if Path(word).name == name), 0)
        return self.command[at + 1 :]

    def is_asked_like(self, other: "Evaluation") -> bool:
        """Whether both evaluations have the same script, arguments, flags and prefix."""
        one, two = ([*map(Path, [e.script or "", *e.arguments])] for e in (self, other))
        return (one, self.given, self.prefix) == (two, other.given, other.prefix)


def not_replaced(evaluations: list[Evaluation]) -> list[Evaluation]:
    replaced = {name for each in evaluations for name in each.replaces}
    return [each for each in evaluations if each.id not in replaced]


def flags_given(request: Request) -> dict[str, Any]:
    profile = {"config": request.config} if request.config else {}
    return flatten(mask(plain(request.flags))) | profile


def labelled(label: str, name: str) -> str:
    """Put a label in a curve's name: `loss` gives `ood_loss`, and `eval_acc` `eval_ood_acc`."""
    rest = result_name(name)
    return f"{name.removesuffix(rest)}{label}_{rest}" if label else name


def labelled_column(label: str, column: str) -> str:
    kind, _, name = column.partition("_")
    return labelled(label, column) if kind == "eval" else f"{kind}_{labelled(label, name)}"


def save_evaluation(paths: RunPaths, evaluation: Evaluation) -> None:
    file = paths.evaluation(next_timestamp(paths, EVALUATION), evaluation.id[-4:])
    write_announced(paths, file, f"{json.dumps(asdict(evaluation), indent=2)}\n".encode())


def read_evaluations(paths: RunPaths, problems: list[str] | None = None) -> list[Evaluation]:
    """Return a run's evaluations, oldest first. Damaged files are reported in `problems`."""
    found = []
    for file in paths.in_meta(EVALUATION):
        try:
            found.append(_decoded(json.loads(file.read_bytes()), paths))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            if problems is not None:
                problems.append(f"{file.name} cannot be read: {error}.")
    return found


def _decoded(saved: dict[str, Any], paths: RunPaths) -> Evaluation:
    """Older files lack the fields from `script` on. The evaluation's directory fills them in."""
    if "flags" not in saved:
        own = RunPaths(paths.evaluations / Path(saved["id"]).name)
        with contextlib.suppress(OSError, ValueError):
            saved["script"], saved["flags"] = load_record(own).script, read_journal(own).flags
            saved["given"] = flags_given(saved_request(own))
    command = list(map(str, saved["command"]))
    return Evaluation(
        id=Path(saved["id"]).name,
        start=float(saved["start"]),
        command=command,
        results={name: [*map(float, (a, b, c))] for name, (a, b, c) in saved["results"].items()},
        properties={**saved["properties"]},
        files=[*saved["files"]],
        script=saved.get("script", "".join(command[1:2]) or None),
        given={**saved.get("given", {})},
        flags={**saved.get("flags", {})},
        prefix=saved.get("prefix"),
        label=str(saved.get("label", "")),
        media=[*map(str, saved.get("media", ()))],
        replaces=[*map(str, saved.get("replaces", ()))],
        general={**saved.get("general", {})},
    )
