"""The results that later evaluations have added to a run.

Each evaluation's are in one small file, so they join the row all at once or not at all.
"""

import json
import re
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tfruns_py.common import EVALUATION, RunPaths
from tfruns_py.rundir.record import write_announced


@dataclass(frozen=True)
class Evaluation:
    #: The name of its own run directory, among the run's `evaluations`.
    id: str
    start: float
    command: list[str]
    #: The last, least and greatest value of each result column. Their names have the `label`.
    results: dict[str, list[float]] = field(default_factory=dict)
    properties: dict[str, object] = field(default_factory=dict)
    #: The files that it has added to the run.
    files: list[str] = field(default_factory=list)
    script: str | None = None
    #: The flags that it was given, and those that it used, less any that only say where to write.
    given: dict[str, Any] = field(default_factory=dict)
    flags: dict[str, Any] = field(default_factory=dict)
    #: The prefix that the user gave, and the one that its names have, given or not.
    prefix: str | None = None
    label: str = ""
    #: Whether it has logged an image or a table.
    has_media: bool = False

    @property
    def arguments(self) -> list[str]:
        """The words that follow its script."""
        at = self.command.index(self.script) if self.script in self.command else 0
        return self.command[at + 1 :]

    def is_asked_like(self, other: "Evaluation") -> bool:
        """Whether the two were started in the same way."""
        one, two = ([*map(Path, [e.script or "", *e.arguments])] for e in (self, other))
        return (one, self.given, self.prefix) == (two, other.given, other.prefix)


def labelled(label: str, name: str) -> str:
    """A curve's name with a label: `ood_loss` for `loss`, and `eval_ood_acc` for `eval_acc`."""
    final = re.match(r"eval[/_](?=.)|", name)
    assert final
    return f"{final[0]}{label}_{name[final.end() :]}" if label else name


def labelled_column(label: str, column: str) -> str:
    kind, _, name = column.partition("_")
    return labelled(label, column) if kind == "eval" else f"{kind}_{labelled(label, name)}"


def save_evaluation(paths: RunPaths, evaluation: Evaluation) -> None:
    latest = max((int(file.name.split(".")[1]) for file in paths.in_meta(EVALUATION)), default=0)
    file = paths.evaluation(max(time.time_ns(), latest + 1), evaluation.id[-4:])  # clocks differ
    write_announced(paths, file, f"{json.dumps(asdict(evaluation), indent=2)}\n".encode())


def read_evaluations(paths: RunPaths, problems: list[str] | None = None) -> list[Evaluation]:
    """Oldest first. A sentence on each that is damaged is added to `problems`."""
    found = []
    for file in paths.in_meta(EVALUATION):
        try:
            found.append(_decoded(json.loads(file.read_bytes())))
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            if problems is not None:
                problems.append(f"{file.name} cannot be read: {error}.")
    return found


def _decoded(saved: dict[str, Any]) -> Evaluation:
    """Not every release saved the fields from `script` on."""
    command = list(map(str, saved["command"]))
    return Evaluation(
        Path(saved["id"]).name,
        float(saved["start"]),
        command,
        {name: [*map(float, (a, b, c))] for name, (a, b, c) in saved["results"].items()},
        {**saved["properties"]},
        [*saved["files"]],
        saved.get("script", "".join(command[1:2]) or None),
        {**saved.get("given", {})},
        {**saved.get("flags", {})},
        saved.get("prefix"),
        str(saved.get("label", "")),
        bool(saved.get("has_media")),
    )
