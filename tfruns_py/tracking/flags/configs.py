"""Records a config file's values as flags, if the command line or a flag names that file.

A config may have similar sections, one for each environment, data set or model, of which a run uses
one. We cannot see which keys of a dict the script reads. But it must get the section's name from
somewhere, so we look for that name in its arguments, flags, environment variables and code.
"""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfruns_py.common import flatten, is_config, plain
from tfruns_py.tracking.flags.conversion import convert_like, without_dashes
from tfruns_py.tracking.flags.requested import named_in_flags, take, take_additions
from tfruns_py.tracking.flags.used import watch
from tfruns_py.tracking.ownership import in_project, loaded_code
from tfruns_py.tracking.recorder import Recorder

#: A file with more values is data, such as a vocabulary.
MOST_VALUES = 2000

#: If there are fewer similar sections than this and none is chosen, all are taken to be used.
_MANY = 5


def note_opened(run: Recorder, path: str) -> None:
    """If an argument or a flag names this config file, tell the next YAML, JSON or TOML hook."""
    full, stem = os.path.abspath(path), os.path.splitext(os.path.basename(path))[0]
    # `--config small` names configs/small.yaml too.
    is_named = any(w == stem or f"{os.sep}{full}".endswith(_ending(w)) for w in named_in_flags(run))
    name = in_project(run, path) or os.path.basename(path)
    if is_named and os.path.isfile(path) and is_config(name, os.path.getsize(path)):
        run.memory["config file"] = full


def adopt_config(
    run: Recorder,
    holder: object,
    read: Callable[[], Mapping[str, Any]],
    change: Callable[[str, Any], None],
    is_open: bool = False,
) -> None:
    """Set the requested values in a config, and record all of its values as flags.

    `read` gives them by dotted name, and `change` sets one. `is_open` says that the command line
    can add keys.
    """
    values = read()
    if len(values) <= MOST_VALUES:
        for name, given in take(run, values, groups=()).items():
            change(name, convert_like(name, values[name], given))
        for name, given in take_additions(run, values).items() if is_open else ():
            change(name, plain(given))
        values = flatten(plain(read()))
        run.note("config", values)
        watch(run, read, values, holder, is_config=True)
        tree = plain(holder)

        def leave_out_unused(run: Recorder) -> None:
            unused = tuple(unused_sections(run, tree))
            run.note("standing", {name: "unknown" for name in values if name.startswith(unused)})

        leave_out_unused(run)
        run.at_first_point(leave_out_unused)  # a later parser may choose a section


def _ending(word: str) -> str:
    return os.sep + os.path.normpath(os.path.expanduser(word)).replace(f"..{os.sep}", "")


# Sections that the run does not use


def unused_sections(run: Recorder, config: Mapping[str, Any]) -> Iterator[str]:
    """Yield the dotted name, ending in a dot, of each section that the run seems not to use."""
    code = ""
    for at, sections in _alternatives(config):
        inside = tuple(f"{at}{name}." for name in sections)
        outside = [value for name, value in flatten(config).items() if not name.startswith(inside)]
        flags = run.whole.memory.get("flags", {}).values()
        mentioned = [*named_in_flags(run), *os.environ.values(), *outside, *flags]
        words = set(map(_loose, _words(mentioned)))
        chosen = {name for name in sections if _loose(name) in words}
        code = code or loaded_code(run)
        is_many = len(sections) >= _MANY
        is_used = _is_looked_up if is_many else _is_mentioned
        used = chosen | {name for name in sections if is_used(name, code)}
        if (chosen and is_many) or ((chosen or is_many) and not _is_looped_over(at, code)):
            unused = [f"{at}{name}." for name in sections if name not in used]
            if not chosen:  # then a request for one of a section's keys shows that it is used
                asked = [*run.whole.memory.get("requested", ()), *without_dashes(sys.argv[1:])]
                unused = [each for each in unused if not any(a.startswith(each) for a in asked)]
            yield from unused


def _alternatives(tree: Mapping[str, Any], at: str = "") -> Iterator[tuple[str, list[str]]]:
    """Yield the dotted prefix and the names of each set of sections that share most keys."""
    sections = {name: value for name, value in tree.items() if isinstance(value, dict)}
    keys = {name: flatten(section).keys() for name, section in sections.items()}
    counts = Counter(key for own in keys.values() for key in own)
    alike = [n for n, own in keys.items() if 2 * sum(counts[key] > 1 for key in own) > len(own)]
    if len(alike) > 1:
        yield at, list(sections) if len(alike) >= _MANY else alike
    for name, section in sections.items():
        yield from _alternatives(section, f"{at}{name}.")


def _words(values: list[Any]) -> Iterator[str]:
    for value in values:
        yield from _words(value) if isinstance(value, list) else [str(value)]


def _loose(word: str) -> str:
    return word.lower().replace("-", "_")


def _is_looked_up(name: str, code: str) -> bool:
    """Whether the code has `config["name"]`, `config.get("name")` or `config.name`."""
    word = re.escape(name)
    pattern = rf"""[\w)\]](\[["']{word}["']\]|\.(get|pop)\(\s*["']{word}["']|\.{word}\b(?!\())"""
    return name in code and bool(re.search(pattern, code))


def _is_mentioned(name: str, code: str) -> bool:
    """Whether the code looks the name up, or quotes it outside of choices, defaults and tests."""
    lines = (line for line in code.splitlines() if not re.search(r"choices|default|[=!]=", line))
    quoted = re.compile(rf"""["']{re.escape(name)}["']""")
    return _is_looked_up(name, code) or any(map(quoted.search, lines))


def _is_looped_over(at: str, code: str) -> bool:
    """Whether the code uses all sections, as in `for x in cfg["layers"]` or `**cfg.layers`."""
    word = re.escape(at[:-1].rpartition(".")[2])
    whole = rf"""(\[["']{word}["']\]|\.{word}\b)"""
    pattern = rf"(\bfor\b.+\bin\b.*|\*\*[\w.]+){whole}(?![\[.])|{whole}\.(items|values)\("
    return bool(at and re.search(pattern, code))
