"""Renders a run, or a comparison of runs, as one self-contained HTML page."""

import html
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import TextLexer, get_lexer_for_filename
from pygments.util import ClassNotFound

from tfruns_py.common import RunPaths, StrPath
from tfruns_py.display import has_browser, in_notebook, notice, open_in_browser
from tfruns_py.query import Run, Runs, curves_of, run_or_latest, select, system_curves
from tfruns_py.report.charts import HEIGHT, MOST_CHARTS, WIDTH, charts
from tfruns_py.report.facts import (
    duration_of,
    environment_facts,
    file_sizes,
    output_ends,
    properties_of,
    sections_of,
)
from tfruns_py.report.lineage import relatives_of
from tfruns_py.report.lines import line_style
from tfruns_py.report.media import side_by_side
from tfruns_py.rundir import source_texts
from tfruns_py.tables import export_path, make_comparison, save_export
from tfruns_py.text import brief, differences, exact, size, visible

_HIGHLIGHTED_CHARACTERS = 150_000
_MOST_FILES = 500


@dataclass(frozen=True, repr=False)
class Report:
    """A page from `view_run` or `compare_runs`. It displays inline in a notebook.

    Attributes:
        html: The page's text.
        path: Where it was saved, if it was.
    """

    html: str
    path: Path | None

    def __repr__(self) -> str:
        return f"<Report {self.path or 'for a notebook'}>"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 800px; border: 0"
        page = self.html.replace("<head>", '<head><base href="about:srcdoc">', 1)  # for its links
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def view_run(
    run: Runs = None, *, to: StrPath | None = None, runs_dir: StrPath | None = None
) -> Report:
    """Show a page about `run`, by default the latest, in a browser or a notebook.

    Args:
        to: Save the page as this HTML file instead.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        view_run(ls_runs(order=eval_acc, limit=1), to="best.html")
    """
    return _present(run_page(run_or_latest(run, runs_dir)), to)


def run_page(found: Run) -> str:
    saved = found.provenance
    # Read the source first, so that the secrets found in it are masked in the output too.
    source = source_texts(RunPaths(found.run_dir), saved)
    return _render(
        "run.html",
        run=found,
        row=found.to_dict(),
        saved=saved,
        styles=[line_style(0)],
        sections=sections_of(found),
        relatives=relatives_of(found),
        duration=duration_of(found),
        metrics={name: brief(value) for name, value in found.metrics.items()},
        properties=properties_of(found),
        files=file_sizes(saved.file_sizes, _MOST_FILES),
        deleted=file_sizes(saved.files_deleted, _MOST_FILES),
        environment={"command": shlex.join(found.command), "directory": str(found.run_dir)}
        | environment_facts(found, saved),
        charts=charts([curves_of(found.run_dir)]),
        system=charts([system_curves(found.run_dir)]),
        output=output_ends(found),
        media=side_by_side([found]),
        source=_highlighted(source, first=found["script"]),
    )


def compare_runs(
    runs: Runs = None, *, to: StrPath | None = None, runs_dir: StrPath | None = None
) -> Report:
    """Show a page that compares `runs` with the first of them. The default is the latest two.

    Args:
        to: Save the page as this HTML file instead.
        runs_dir: The store, if not `$TFRUNS_DIR` or `./tfruns`.

    Example:
        compare_runs(ls_runs(order=eval_acc, limit=3))
    """
    if runs is None:
        return _present(comparison_page(select(runs_dir=runs_dir, latest_n=2).runs()[::-1]), to)
    return _present(comparison_page(select(runs, runs_dir=runs_dir).runs()), to)


def comparison_page(runs: Sequence[Run]) -> str:
    found = make_comparison(runs)
    return _render(
        "comparison.html",
        found=found,
        styles=list(map(line_style, range(len(runs)))),
        media=side_by_side(runs),
        legends=differences([run.flags for run in runs]),
        charts=charts(
            [curves_of(run.run_dir) for run in runs], found.better, [run.status for run in runs]
        ),
    )


def _render(template: str, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(brief=brief, exact=exact, size=size)
    templates.filters.update(time=lambda time: time and f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}")
    templates.globals.update(WIDTH=WIDTH, HEIGHT=HEIGHT, MOST=MOST_CHARTS)
    return templates.get_template(template).render(values)


def _highlighted(texts: dict[str, str], first: str | None) -> dict[str, Markup | None]:
    """Return each source file as HTML, starting with `first`. None if a file does not fit."""
    texts = dict(sorted(texts.items(), key=lambda item: item[0] != first))
    room, found = _HIGHLIGHTED_CHARACTERS, dict.fromkeys(texts)
    for name, text in texts.items():
        if len(text) <= room:
            room -= len(text)
            try:
                lexer = get_lexer_for_filename(name, text)
            except ClassNotFound:
                lexer = TextLexer()
            code = visible(text.replace("\r\n", "\n"))
            found[name] = Markup(highlight(code, lexer, HtmlFormatter(nowrap=True)))
    return found


def _present(page: str, to: StrPath | None) -> Report:
    if to is None and in_notebook():
        return Report(page, None)
    file = to or Path(tempfile.mkdtemp(prefix="tfruns-"), "report.html")
    path = export_path(file, (".html", ".htm"))
    save_export(path, lambda draft: draft.write_bytes(page.encode(errors="backslashreplace")))
    notice(f"The page is {path}")
    if to is None and has_browser():
        open_in_browser(path.as_uri())
    return Report(page, path)
