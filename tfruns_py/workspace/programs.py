"""Reads a command for the paths that it names, since no hook runs inside another program."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

#: Programs that list a folder, and the current one if they are given none.
_LISTERS = {"du", "find", "ls", "tree"}
#: Programs that change each file that they are given where it lies, and do not replace it.
_EDITORS = {"chmod", "tee", "touch", "truncate"}
#: All the programs that tell a link from what it stands for, or that change whole folders.
_FILE_TOOLS = {"7z", "cp", "grep", "mv", "realpath", "rm", "rsync", "stat", "tar", "zip"}
_FILE_TOOLS |= _LISTERS | _EDITORS
_SEPARATORS = {";", "&", "&&", "|", "||", "(", ")"}
_MOST_SCRIPT_CHARACTERS = 100_000


class Command(NamedTuple):
    #: The absolute paths that its words may mean, by what gets them. They need not exist.
    for_file_tools: list[str]
    for_others: list[str]
    #: The existing files that it will write over.
    outputs: list[str]


def read_command(arguments: Any, folder: str, variables: Mapping[Any, Any]) -> Command:
    """Read a line for the shell or a list of words, and any shell scripts that they name."""
    given = [arguments] if isinstance(arguments, (str, bytes, os.PathLike)) else arguments
    texts = [os.fsdecode(argument) for argument in given]
    known = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
    command = Command([], [], [])
    if texts and _is_python(texts[0]):
        return command
    line = [word for text in texts for word in _words(text, folder, known, set())]
    for _, group in itertools.groupby(line, _SEPARATORS.__contains__):
        words = list(group)
        names = {os.path.basename(word) for word in words}
        named = [path for word in words for path in _meant_by(word, folder)]
        after = {before: os.path.join(folder, word) for before, word in zip(words, words[1:])}
        if "-C" in after:  # as for tar and make
            named += [path for word in words for path in _meant_by(word, after["-C"])]
        if "cd" in after:
            named.append(os.path.join(after["cd"], ""))
        if names & _LISTERS and not any(map(os.path.exists, named)):
            named.append(folder)
        outputs = [after[sign] for sign in (">", ">>") if sign in after]
        outputs += named if names & _EDITORS else []
        if "cp" in names:
            outputs += [named[-1], *(os.path.join(named[-1], Path(p).name) for p in named[:-1])]
        command.outputs.extend(filter(os.path.isfile, outputs))
        if not any(map(_is_python, words)):
            (command.for_file_tools if names & _FILE_TOOLS else command.for_others).extend(named)
        folder = after["cd"] if os.path.isdir(after.get("cd", "")) else folder
    return command


def _is_python(program: str) -> bool:
    """Whether this is Python, which has our hooks, so that its arguments need no care."""
    return bool(re.fullmatch(r"python[\d.]*|torchrun", os.path.basename(program)))


def _meant_by(word: str, folder: str) -> list[str]:
    is_pattern = re.search(r"[*?[]", word)
    matches = glob.glob(os.path.join(glob.escape(folder), word)) if is_pattern else []
    return matches or [os.path.join(folder, word)]


def _words(text: str, folder: str, variables: dict[str, str], read: set[str]) -> Iterator[str]:
    """The words as a shell would roughly split them. A path is one word, even with spaces."""
    words: list[str] = []
    for line in text.replace("\\\n", " ").splitlines(keepends=True):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with contextlib.suppress(ValueError):  # an open quote
            words += lexer
        words += ";" * line.endswith("\n")
    for word in [text] if os.path.exists(os.path.join(folder, text)) else words:
        word = re.sub(r"\$\{?(\w+)\}?", lambda found: variables.get(found[1], found[0]), word)
        name, is_setting, value = word.partition("=")
        if is_setting and not os.path.exists(os.path.join(folder, word)):
            variables[name] = word = value
        yield from filter(None, [word])
        file = Path(folder, word)
        if word.endswith(".sh") and word not in read and os.path.isfile(file):
            read.add(word)
            script = file.read_text(errors="replace")[:_MOST_SCRIPT_CHARACTERS]
            yield from _words(f"\n{script}\n", folder, variables, read)
