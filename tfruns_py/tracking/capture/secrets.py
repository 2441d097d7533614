"""Learns the secrets that only the script's process sees, and keeps them out of its event files."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tfruns_py.common import (
    CONFIG_ENDINGS,
    HELD,
    LOG_ENDINGS,
    is_owners_alone,
    is_the_users,
    knows_any,
    learn_environment,
    learn_variable,
    mask,
    mask_command,
    mask_message,
    note_privacy,
    open_if_held,
    secrets_in,
    withhold,
)
from tfruns_py.tracking.capture.hooks import Arguments, hook
from tfruns_py.tracking.capture.ownership import in_project
from tfruns_py.tracking.recorder import Recorder

_MOST_READ = 2**18
_PYTORCH = ("torch.utils.tensorboard", "tensorboardX")
#: The private files and folders that `tempfile` has made, and what has become of them.
_drafts: set[str] = set()
_held: set[str] = set()


def learn_what_was_given() -> None:
    """A shell script may have given this process secrets that the launcher has not seen."""
    learn_environment()
    mask_command(getattr(sys, "argv", []))


def learn_keys_in(file: Path) -> None:
    secrets_in(_text_of(file), file.name)


def withhold_if_private(run: Recorder, config: Path) -> None:
    """Keep the longer texts of a config that only its owner can read out of the run's flags."""
    project = Path(run.request.project)
    tops = [
        project,
        *([run.workspace.original(project)] if run.workspace and run.workspace.isolates else []),
    ]
    if config.is_file() and is_owners_alone(run.paths, config, *tops):
        withhold(config.name, _text_of(config))


def _text_of(file: Path) -> str:
    with contextlib.suppress(OSError):
        if file.is_file():  # and no pipe, which can be read only once
            with file.open(errors="replace") as text:
                return text.read(_MOST_READ)
    return ""


def _variable_set(run: Recorder, name: Any, value: Any) -> None:
    learn_variable(os.fsdecode(name), os.fsdecode(value))


def _hold(run: Recorder, path: Any, mode: Any, flags: int) -> None:
    """Close a config or log that the script begins in its run, since it may get a secret."""
    if not (mode and flags & os.O_CREAT) or flags & os.O_EXCL or isinstance(path, int):
        return
    file = Path(os.path.abspath(os.fsdecode(path)))
    is_in_run = file.is_relative_to(run.paths.root) and is_the_users(str(file))
    if is_in_run and file.suffix in (*CONFIG_ENDINGS, *LOG_ENDINGS) and knows_any():
        with contextlib.suppress(OSError):
            file.touch(HELD, exist_ok=False)
            _held.add(str(file))


def _draft_made(run: Recorder, path: Any) -> None:
    _drafts.add(os.path.abspath(os.fsdecode(path)))


def _passed_on(run: Recorder, old: Any, new: Any, *_: Any) -> None:
    """Note a file that has a draft's mode, since the script did not mean it to be private."""
    if not (_drafts or _held) or isinstance(old, int) or isinstance(new, int):
        return
    old, new = (os.path.abspath(os.fsdecode(path)) for path in (old, new))
    in_run = new.removeprefix(os.path.join(run.paths.root, ""))
    if old in _held and in_run == new:  # outside the run it is to be as under plain Python
        open_if_held(run.paths, Path(old))
    if old in _drafts and new not in _drafts:
        _drafts.add(new)
        if name := in_run if in_run != new else in_project(run, new):
            note_privacy(run.paths, "draft", name.replace(os.sep, "/"))


#: What to do before each of these audit events.
SECRET_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _hold,
    "os.putenv": _variable_set,
    "tempfile.mkstemp": _draft_made,
    "tempfile.mkdtemp": _draft_made,
    "os.rename": _passed_on,
    "os.link": _passed_on,
    "shutil.copymode": _passed_on,
    "shutil.copystat": _passed_on,
}


@hook("logs", *(f"{package}.summary:text" for package in _PYTORCH))
@hook("logs", "tensorboard.plugins.text.summary_v2:text")
def _text(run: Recorder, call: Arguments) -> None:
    name = "text" if "text" in call else "data"
    if isinstance(call[name], str) and (masked := mask_message(call[name])) != call[name]:
        call[name] = masked


@hook("logs", *(f"{package}.summary:hparams" for package in _PYTORCH))
@hook("logs", "tensorboard.plugins.hparams.summary_v2:hparams_pb")
def _hparams(run: Recorder, call: Arguments) -> None:
    name = "hparam_dict" if "hparam_dict" in call else "hparams"
    if isinstance(values := call[name], Mapping):
        texts = {key: value for key, value in values.items() if isinstance(value, str)}
        masked = {key: mask(text, at=getattr(key, "name", str(key))) for key, text in texts.items()}
        if masked != texts:
            call[name] = {**values, **masked}
