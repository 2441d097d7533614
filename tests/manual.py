"""The pages of the manual, and a way to run their examples.

A `console` or `pycon` block shows real output. With TEST_REWRITE_DOCS set, `follow` writes today's
output into the page. A line of `...` cuts the output, and keeps as many lines on each side as the
page has there. Otherwise it checks the longer words of the output, and not its numbers, since times
and ids differ in each run.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT, python, script

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
TUTORIAL = "docs/tutorial.md"
_BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
#: A prompt, the command after it with any continuation lines, and the output up to the next prompt.
_STEP = re.compile(r"(?m)^(\$|>>>) ((?:.*\\\n)*.*)\n((?:(?!\$ |>>> ).*\n)*)")
_END_OF_STEP = "<end of step>\n"


def blocks(page, *languages):
    return [code for language, code in _BLOCK.findall(PAGES[page]) if language in languages]


def commands(page):
    return [line for code in blocks(page, "console") for _, line, _ in _STEP.findall(code)]


def copy_example():
    made_by_readers = shutil.ignore_patterns("tfruns", "*.npz", "runs.csv", "__pycache__")
    shutil.copytree(ROOT / "examples/spirals", ".", ignore=made_by_readers, dirs_exist_ok=True)


def make_tutorial_runs():
    for line in commands(TUTORIAL):
        if line.startswith(("tfruns train", "tfruns tune")):
            run_in_shell(line)


def run_in_shell(line, exports=()):
    """What the command prints. It must succeed, unless its comment says that it fails."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with subprocess.Popen(
        ["bash", "-c", "\n".join([*exports, f"exec {line}"])],
        env={**os.environ, "PATH": path, "COLUMNS": "96", "PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        printed = ""
        for part in process.stdout:
            printed += part
            if "Press Ctrl-C" in part:
                process.send_signal(signal.SIGINT)
    assert bool(process.returncode) == line.endswith("# fails"), f"{line}\n{printed}"
    return printed


def _shell_outputs(page):
    exports = []
    for line in commands(page):
        if line.startswith("export "):
            exports.append(line)
            yield ""
        else:
            yield run_in_shell(line, exports)


def _python_outputs(page):
    """Run the page's Python as one program, and return what each `>>>` line printed."""
    parts = []
    for language, code in _BLOCK.findall(PAGES[page]):
        if language == "python" and not code.startswith("# "):
            parts.append(code)
        for _, line, _ in _STEP.findall(code) if language == "pycon" else ():
            parts.append(f"exec(compile({line!r}, 'page', 'single'))\n")
            parts.append(f"print(end={_END_OF_STEP!r})\n")
    if not parts:
        return []
    result = python("-W", "error::UserWarning", "-c", "".join(parts))
    assert result.returncode == 0, result.stderr
    return result.stdout.split(_END_OF_STEP)


def _as_shown(printed, shown):
    """Output with short paths, and cut where the page cuts it."""
    printed = printed.replace(str(Path.cwd()), "~/spirals").replace(sys.executable, "python")
    printed = re.sub(rf"(?<= ){re.escape(socket.gethostname())}$", "laptop", printed, flags=re.M)
    lines, (before, cut, after) = printed.splitlines(keepends=True), shown.partition("...\n")
    if cut:
        lines[before.count("\n") : len(lines) - after.count("\n")] = [cut]
    return "".join(lines)


def _words(text):
    """Those that are the same in each run, unlike ids of four characters, months and numbers."""
    return set(re.findall(r"\b[A-Za-z_]{5,}\b", text))


def follow(page):
    """Type a page's commands and then its Python, and check the output that the page shows."""
    for code in blocks(page, "python"):
        if code.startswith("# "):  # a file, named by its first line
            script(code, code.split()[1])
    outputs = {"$": iter([*_shell_outputs(page)]), ">>>": iter(_python_outputs(page))}
    is_rewriting = bool(os.environ.get("TEST_REWRITE_DOCS"))

    def with_output(step):
        prompt, line, shown = step.groups()
        printed = next(outputs[prompt])
        if not is_rewriting:
            assert bool(shown) == bool(printed), line
            assert _words(shown) <= _words(_as_shown(printed, "")), f"{line}\n{printed}"
        return f"{prompt} {line}\n{_as_shown(printed, shown)}"

    def with_outputs(block):
        has_output = block[1] in ("console", "pycon")
        return f"```{block[1]}\n{_STEP.sub(with_output, block[2])}```" if has_output else block[0]

    text = _BLOCK.sub(with_outputs, PAGES[page])
    if is_rewriting:
        (ROOT / page).write_text(text)
