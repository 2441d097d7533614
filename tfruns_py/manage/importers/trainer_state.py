"""Reads the trainer_state.json that Hugging Face's `Trainer` saves, also in each checkpoint."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfruns_py.manage.importers.tool_runs import ToolRun


def read(file: Path) -> Iterator[ToolRun]:
    state = json.loads(file.read_bytes())
    is_checkpoint = re.fullmatch(r"checkpoint-\d+", file.parent.name)
    folder = file.parents[1] if is_checkpoint else file.parent
    tool_run = ToolRun("transformers", folder, own_folder=folder / "runs")
    for entry in state["log_history"]:
        tool_run.signature = tool_run.signature or repr(sorted(entry.items()))
        step = round(entry.pop("step"))
        tool_run.log({_tag(name): value for name, value in entry.items()}, step)
    # The arguments are in a pickle. The state's steps and epochs are derived, and may differ.
    tool_run.flags = {"train_batch_size": size} if (size := state.get("train_batch_size")) else {}
    tool_run.flags |= state.get("trial_params") or {}
    has_summary = any("train_runtime" in entry for entry in state["log_history"])
    is_over = has_summary or 0 < state["max_steps"] <= state["global_step"]
    tool_run.record["status"] = "completed" if is_over else "unknown"
    if tool_run.curves:
        yield tool_run


def arguments_in(event_file: Path) -> dict[str, Any]:
    """The `TrainingArguments` that the TensorBoard callback logs first of all, as JSON text."""
    with contextlib.suppress(OSError, ValueError), event_file.open("rb") as file:
        text = file.read(2**16).partition(b"args/text_summary")[2].decode(errors="replace")
        return dict(json.JSONDecoder().raw_decode(text, text.index('{\n  "output_dir"'))[0])
    return {}


def _tag(name: str) -> str:
    """A metric's name as the Trainer's TensorBoard callback spells it, which `train` uses too."""
    return name.replace("_", "/", 1) if name.startswith(("eval_", "test_")) else f"train/{name}"
