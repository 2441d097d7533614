"""Hugging Face's `HfArgumentParser`. The argparse hooks set the flags on its command line."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from tfruns_py.common import plain
from tfruns_py.tracking.adapters.argparse import is_the_scripts, set_options, take_options
from tfruns_py.tracking.capture.hooks import Arguments, Steps, hook
from tfruns_py.tracking.flags.requested import refuse_the_rest
from tfruns_py.tracking.flags.used import watch_attributes
from tfruns_py.tracking.ownership import is_own
from tfruns_py.tracking.recorder import Recorder

_PARSER = "transformers.hf_argparser:HfArgumentParser"


@hook("flags", f"{_PARSER}.parse_args_into_dataclasses")
def _from_command_line(run: Recorder, call: Arguments) -> Steps:
    outputs = yield
    if is_the_scripts(run, call["self"]):
        if not call["return_remaining_strings"]:
            refuse_the_rest(run)
        _watch(run, outputs, run.memory["argparse"])


@hook("flags", f"{_PARSER}.parse_dict")
def _from_mapping(run: Recorder, call: Arguments) -> Steps:
    """JSON and YAML files come through here too."""
    parser = call["self"]
    if not is_the_scripts(run, parser):
        return
    defaults = {a.dest: a.default for a in reversed(parser._actions) if a.dest != "help"}
    before = defaults | {name: v for name, v in call["args"].items() if name in defaults}
    namespace = sys.modules["argparse"].Namespace(**before)
    set_options(run, parser, namespace, take_options(run, parser))
    refuse_the_rest(run)
    flags = vars(namespace)
    if changes := {name: value for name, value in flags.items() if value is not before[name]}:
        call["args"] = {**call["args"], **changes}
    run.note_flags(flags)
    parsed = plain(flags)
    _watch(run, (yield), parsed)


def _watch(run: Recorder, outputs: Iterable[Any], parsed: dict[str, Any]) -> None:
    """Watch the dataclasses. What a library's `__post_init__` sets does not count as a change."""
    for settings in outputs:
        flags = {n: parsed[n] for n in getattr(settings, "__dataclass_fields__", ()) if n in parsed}
        completing = getattr(type(settings), "__post_init__", None)
        if completing and not is_own(run, completing.__code__.co_filename):
            made = {name: plain(getattr(settings, name, None)) for name in flags}
            # Only single values: `report_to="none"` says more than the `[]` that it turns into.
            single = {n: v for n, v in made.items() if isinstance(v, (int, float, str))}
            run.note("used", {n: v for n, v in single.items() if v != flags[n]})
            flags = made
        watch_attributes(run, settings, flags)
