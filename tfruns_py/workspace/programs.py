"""Finds the paths that a command names, since our hooks do not run inside other programs."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfruns_py.common import CODE_ENDINGS, has_source_ending

#: Programs that list a folder, and the current one if they are given none.
_LISTERS = {"du", "find", "ls", "tree"}
#: Programs that change their files in place.
_EDITORS = {"chmod", "tee", "touch", "truncate"}
#: Programs that treat a symlink differently from its target, or that change whole folders.
_FILE_TOOLS = {"7z", "cp", "grep", "mv", "realpath", "rm", "rsync", "stat", "tar", "zip"}
_FILE_TOOLS |= _LISTERS | _EDITORS
#: Programs that only read their files, and then programs that do not open their arguments at all.
_READERS = {"[", "[[", "awk", "cat", "cmp", "diff", "grep", "head", "jq", "tail", "test", "wc"}
_READERS |= {"cp", "md5sum", "rsync", "sha256sum", "zip"}
_NO_READERS = {"", "basename", "case", "dirname", "echo", "export", "for", "local", "printf"}
_NO_READERS |= {"readlink", "realpath", *_LISTERS}
#: The words that may come before the name of the program that does the work.
_PREFIX = re.compile(
    r"\w+=.*|-.*|[.!{]|(.*/)?(bash|dash|sh|zsh|env)|do|el(if|se)|exec|if|nohup|source|then|time|while"
)
_SEPARATORS = {";", "&", "&&", "|", "||", "(", ")"}
_MOST_SCRIPT_CHARACTERS = 100_000


class NamedPaths(NamedTuple):
    """The absolute paths that a command's words may mean. They need not exist."""

    #: The arguments of `_FILE_TOOLS`, and of other programs. Python's arguments are in neither.
    for_file_tools: list[str]
    for_others: list[str]
    #: The existing files that the command overwrites.
    outputs: list[str]
    #: The code and config files that a program without our hooks may read, and may change.
    source_read: list[str]
    source_changed: list[str]


def paths_named(arguments: Any, folder: str, variables: Mapping[Any, Any]) -> NamedPaths:
    """The paths in a command (a shell line or a list of words) and in its shell scripts."""
    given = [arguments] if isinstance(arguments, (str, bytes, os.PathLike)) else arguments
    texts = [os.fsdecode(argument) for argument in given]
    known = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
    paths = NamedPaths([], [], [], [], [])
    if _names_python(texts[:2]) and _names_python(texts[:1]):
        return paths
    for program, words in _commands(texts, folder, known, set()):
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
        paths.outputs.extend(filter(os.path.isfile, outputs))
        if not _names_python(words):
            (paths.for_file_tools if names & _FILE_TOOLS else paths.for_others).extend(named)
        read, changed = _source_used(program, words, named, folder)
        paths.source_read.extend([*read, *([after["<"]] if "<" in after else [])])
        paths.source_changed.extend([*changed, *filter(has_source_ending, outputs)])
        folder = after["cd"] if os.path.isdir(after.get("cd", "")) else folder
    return paths


def _source_used(
    program: str, words: list[str], named: list[str], folder: str
) -> tuple[list[str], list[str]]:
    """The source files that one program may read without our hooks, and those it may change."""
    name, source = os.path.basename(program), list(filter(has_source_ending, named))
    if name in ("mv", "rm"):
        return [], named
    if name.endswith(CODE_ENDINGS):
        return [os.path.join(folder, program)], []  # a shell script's lines are read later
    if not source or name in _NO_READERS or _names_python(words):
        return [], []
    if name in _READERS or (name == "sed" and not any(word[:2] == "-i" for word in words)):
        return source, []
    is_launcher = name in ("conda", "uv") or "$" in name  # as in `$PYTHON fit.py`
    return ([], []) if is_launcher or _is_written_in_python(program) else (source, source)


def _names_python(words: list[str]) -> bool:
    """Whether these words start a Python that loads our hooks, as `python -I` does not."""
    return any(
        re.fullmatch(r"python[\d.]*|torchrun", os.path.basename(word))
        and not re.fullmatch(r"-[a-zA-Z]*[EIS][a-zA-Z]*", option)
        for word, option in zip(words, [*words[1:], ""])
    )


def _is_written_in_python(program: str) -> bool:
    with contextlib.suppress(OSError), open(shutil.which(program) or "", "rb") as file:
        start = file.read(300)
        return start.startswith(b"#!") and b"python" in start
    return False


def _meant_by(word: str, folder: str) -> list[str]:
    is_pattern = re.search(r"[*?[]", word)
    matches = glob.glob(os.path.join(glob.escape(folder), word)) if is_pattern else []
    return matches or [os.path.join(folder, word)]


def _commands(
    texts: list[str], folder: str, variables: dict[str, str], read: set[str]
) -> Iterator[tuple[str, list[str]]]:
    """Each program that is started, and its words with the variables filled in."""
    line = [word for text in texts for word in _words(text, folder)]
    for is_separator, group in itertools.groupby(line, _SEPARATORS.__contains__):
        if is_separator:
            continue
        program, words = "", list[str]()
        for word in group:
            for inner in re.findall(r"\$\(([^()]*)\)", word):  # in quotes, so not split yet
                yield from _commands([inner], folder, variables, read)
            word = re.sub(r"\$\{?(\w+|@)\}?", lambda found: variables.get(found[1], found[0]), word)
            program = program or ("" if _PREFIX.fullmatch(word) else word)
            name, is_setting, value = word.partition("=")
            if is_setting and not os.path.exists(os.path.join(folder, word)):
                variables[name] = word = value
            words += filter(None, word.split("\0"))  # NUL separates the words of a list
        if program == "for" and words[3:]:
            variables[words[1]] = "\0".join(words[3:])
        yield program.partition("\0")[0], words
        for index, word in enumerate(words):
            if word.endswith(".sh") and word not in read and os.path.isfile(Path(folder, word)):
                read.add(word)
                if given := words[index + 1 :]:
                    variables.update({str(number): text for number, text in enumerate(given, 1)})
                    variables["@"] = "\0".join(given)
                script = Path(folder, word).read_text(errors="replace")[:_MOST_SCRIPT_CHARACTERS]
                yield from _commands([f"{script}\n"], folder, variables, read)


def _words(text: str, folder: str) -> list[str]:
    """The words as a shell would roughly split them. A path is one word, even with spaces."""
    if os.path.exists(os.path.join(folder, text)):
        return [text]
    words: list[str] = []
    for line in text.replace("\\\n", " ").splitlines(keepends=True):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with contextlib.suppress(ValueError):  # an open quote
            words += lexer
        words += ";" * line.endswith("\n")
    return words
