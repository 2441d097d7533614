"""Tables on stdout."""

import shutil
import sys
import textwrap
from typing import TYPE_CHECKING

import typer

from tfruns_py.cli.options import Format
from tfruns_py.errors import listed

if TYPE_CHECKING:
    from tfruns_py.query import Table


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def print_listing(table: "Table", named: "Table") -> None:
    """Fitted to the terminal, with the columns in `named` first."""
    from tfruns_py.report.terminal import fitted_listing

    width = terminal_width()
    lines, left_out = fitted_listing(table, named, width)
    print_lines(lines)
    if left_out:
        text = f"Not shown: {listed(left_out, most=6)}. Pick with `tfruns ls --columns`."
        typer.secho(textwrap.fill(text, width), dim=True, err=True)


def print_table(table: "Table", format: Format) -> None:
    from tfruns_py.report.terminal import full_listing
    from tfruns_py.tables import to_csv, to_json

    if format is Format.table:
        print_lines(full_listing(table) or [""])
    else:
        text = to_csv(table) if format is Format.csv else to_json(table)
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
        sys.stdout.flush()


def print_new_runs(table: "Table", format: Format) -> None:
    """Print the runs that a command has made."""
    from tfruns_py.tables import short_ids

    if format is not Format.table:
        print_table(table, format)
    elif table["id"]:
        print_listing(table, {"id": short_ids(table["id"], among=table["id"])})


def print_sections(sections: list[tuple[str, list[str]]]) -> None:
    for index, (title, lines) in enumerate(sections):
        is_diff = lines[0].startswith("@@")
        colours = {"+": "green", "-": "red", "@": "cyan"} if is_diff else {}
        body = [f"  {typer.style(line, colours.get(line[:1]))}" for line in lines]
        print_lines(["\n" * bool(index) + title, *body])


def print_lines(lines: list[str]) -> None:
    """Print lines, of which the first is a heading."""
    typer.echo("\n".join([typer.style(lines[0], bold=True), *lines[1:]]))
