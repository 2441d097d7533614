"""Write the reference pages for the Python API and the command line: `python -m tools.reference`.

The first comes from the docstrings of the public names, and the second from Typer's commands.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

import tfruns_py
from tfruns_py.cli.app import TASKS, make_app, name_of

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
API_SECTIONS = {
    "Start runs": "train tune evaluate_runs rerun resume_run start_run stop_runs wait_runs"
    " float_range log_range int_range",
    "Inside a script": "flags flag Flags log_metrics log_eval log_properties log_image log_table"
    " run_dir is_run_active",
    "Find runs": "ls_runs col latest_run run_info history stale_runs Run Provenance Input",
    "Look at results": "tensorboard Board view_run compare_runs Report plot_runs summarize_runs"
    " flag_importance set_better",
    "Share runs": "export_runs copy_run copy_run_files import_runs",
    "Manage the store": "tag_runs delete_run_files clean_runs restore_runs purge_runs reindex",
}
_GENERATED = "<!-- `make docs` generates this page. Edit the docstrings or tools/reference.py. -->"
_API_INTRODUCTION = """\
# Python API

Import these names from `tfruns_py`. An argument called `runs` or `run` takes
[any selection of runs](queries.md#selecting-runs), and `runs_dir` names [the store](storage.md).
Names such as `eval_acc` in the examples come from `tfruns_py.columns`."""
_CLI_INTRODUCTION = """\
# Command line

Run `tfruns` or `python -m tfruns_py`. Every command takes `--runs-dir PATH` for
[the store](storage.md). It prints data to stdout, and notices to stderr. It exits with 2 for a
mistake in its options or its query, and with 1 for any other error.

`RUNS` are [filters, names, ids or folders](queries.md#selecting-runs). The commands that stop,
change or copy runs have no default selection. A filter that matches no run is not an error, except
in `evaluate`, `copy`, `rerun` and the commands that take one run. If you answer no to a question,
the command exits with 1.

The default `--format` is `table`. `csv` and `json` have every column and every digit, and their
lines end in LF. With these and with `ids`, what your script prints goes to stderr. If you pipe ids
to GNU `xargs`, give it `-r`, or it runs the command even with no ids.

`tfruns --install-completion` sets up your shell to complete options, column names and run ids."""
#: An option that several commands share is described under one of them: these first, if they can.
_DESCRIBED_FIRST = ("train", "ls")


def api_page() -> str:
    parts = [_GENERATED, _API_INTRODUCTION]
    for title, names in API_SECTIONS.items():
        parts.append(f"## {title}")
        for name in names.split():
            parts += _entry(name, getattr(tfruns_py, name))
    errors = (
        f"- `{name}`: {thing.__doc__}"
        for name in dir(tfruns_py)
        if inspect.isclass(thing := getattr(tfruns_py, name)) and issubclass(thing, Exception)
    )
    return "\n\n".join([*parts, "## Errors", "\n".join(errors)]) + "\n"


def _entry(name: str, thing: Any) -> Iterator[str]:
    yield f"### `{name}`"
    if inspect.isfunction(thing) and inspect.signature(thing).parameters:
        yield _code(textwrap.fill(name + _parameters(thing), 96, subsequent_indent="    "))
    text, listed, example = _parts_of(thing)
    yield text
    members = [(key, member) for key, member in vars(thing).items() if not key.startswith("_")]
    listed += [f"- `{k}`: {_parts_of(m)[0]}" for k, m in members if isinstance(m, property)]
    listed += [
        f"- `{key}{_parameters(member)}`: {_parts_of(member)[0]}"
        for key, member in members
        if inspect.isfunction(member)
    ]
    if listed:
        yield "\n".join(listed)
    if example:
        yield _code(example)


def _parameters(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def _parts_of(thing: Any) -> tuple[str, list[str], str]:
    """Split a docstring into its text, a list item for each argument, and its example."""
    rest, _, example = (inspect.getdoc(thing) or "").partition("\n\nExample:\n")
    text, *section = re.split(r"\n\n(?:Args|Attributes):\n", rest)
    entries = (entry.strip().split(": ", 1) for entry in _unwrapped("".join(section)))
    listed = [
        f"- {', '.join(f'`{name}`' for name in names.split(', '))}: {meaning}"
        for names, meaning in entries
        if names != "runs_dir"  # the introduction describes it
    ]
    return text, listed, textwrap.dedent(example)


def _unwrapped(section: str) -> list[str]:
    return re.sub(r"\n {8}", " ", section).splitlines()


def _code(text: str, language: str = "python") -> str:
    return f"```{language}\n{text}\n```"


def cli_page() -> str:
    commands = vars(typer.main.get_command(make_app()))["commands"]
    described_under: dict[str, str] = {}
    for name in [*_DESCRIBED_FIRST, *commands]:
        for option in _options(commands[name]):
            described_under.setdefault(_row(option), name)
    parts = [_GENERATED, _CLI_INTRODUCTION]
    for title, examples in TASKS.items():
        parts.append(f"## {title}")
        for function, example in examples.items():
            parts += _command(commands[name_of(function)], example, described_under)
    return "\n\n".join(parts) + "\n"


def _command(command: Any, example: str, described_under: dict[str, str]) -> Iterator[str]:
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    usage = "".join(
        f" {_placeholder(each)}" if each.required else f" [{_placeholder(each)}]"
        for each in arguments
    )
    yield f"### `tfruns {command.name}`"
    yield _as_markdown(inspect.cleandoc(command.help))
    yield _code(f"tfruns {command.name} [OPTIONS]{usage}\ntfruns {command.name} {example}", "text")
    options: dict[str, list[Any]] = {}
    for option in _options(command):
        options.setdefault(described_under[_row(option)], []).append(option)
    rows = [_row(option) for option in options.pop(command.name, [])]
    for other, shared in options.items():
        names = ", ".join(f"`{option.opts[0]}`" for option in shared)
        rows.append(f"- {names}: As in [`{other}`](#tfruns-{other}).")
    if rows:
        yield "\n".join(rows)


def _options(command: Any) -> list[Any]:
    options = [each for each in command.params if each.param_type_name == "option"]
    return [each for each in options if each.name != "runs_dir"]  # the introduction describes it


def _as_markdown(help: str) -> str:
    """Mark the options, variables and quoted examples in a help text as code."""
    return re.sub(r"""--[\w-]*|\$\w+|"[^"]+"|(?<!\w)'[^' ]+[']""", r"`\g<0>`", help)


def _placeholder(argument: Any) -> str:
    return str(argument.metavar or argument.name.upper())


def _row(option: Any) -> str:
    names = ", ".join([*option.opts, *option.secondary_opts])
    value = "" if option.is_flag else f" {option.metavar or option.name.upper()}"
    return f"- `{names}{value}`: {_as_markdown(option.help)}"


PAGES = {"api.md": api_page, "cli.md": cli_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        (FOLDER / file).write_text(page(), "utf-8")
