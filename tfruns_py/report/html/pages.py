"""A run, or a comparison of runs, as one HTML page that needs nothing else."""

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

from tfruns_py.display import has_browser, in_notebook, open_in_browser
from tfruns_py.errors import ExportError
from tfruns_py.layout.writing import replacing
from tfruns_py.notices import notice
from tfruns_py.query.execute import load_runs
from tfruns_py.query.history import curves_of
from tfruns_py.query.lookup import run_or_latest
from tfruns_py.query.resolver import Runs, narrow, resolve
from tfruns_py.query.run import Run
from tfruns_py.report.charts import HEIGHT, MOST_CHARTS, WIDTH, charts
from tfruns_py.report.content import image_names, images, output_ends, source_texts
from tfruns_py.report.terminal.description import environment_facts, file_sizes
from tfruns_py.store.folder import StrPath, is_url
from tfruns_py.store.s3.download import fetch
from tfruns_py.tables.comparison import make_comparison
from tfruns_py.tables.short_names import differences
from tfruns_py.tables.text import brief, exact, size, span, visible

_HIGHLIGHTED_CHARACTERS = 150_000
_MOST_FILES = 500


@dataclass(frozen=True, repr=False)
class Report:
    """A page from `view_run` or `compare_runs`. It displays inline in a notebook."""

    html: str
    #: Where it was saved, if it was.
    path: Path | None

    def __repr__(self) -> str:
        return f"<Report {self.path or 'for a notebook'}>"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 800px; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def view_run(
    run: Runs = None, *, to: StrPath | None = None, runs_dir: StrPath | None = None
) -> Report:
    """Show all about one run, the latest by default: in a browser or notebook, or saved as `to`.

    Example:
        view_run(ls_runs(order=eval_acc, limit=1), to="best.html")
    """
    found = run_or_latest(run, runs_dir)
    saved = found.provenance
    if pictures := image_names(saved.file_sizes):
        fetch(found.run_dir, pictures.__contains__)
    page = _render(
        "run.html",
        run=found,
        row=found.to_dict(),
        saved=saved,
        metrics={name: brief(value) for name, value in found.metrics.items()},
        properties={name: value for name, value in found.properties.items() if name != "model"},
        files=file_sizes(saved, most=_MOST_FILES),
        environment={"command": shlex.join(found.command), "directory": str(found.run_dir)}
        | environment_facts(found, saved),
        charts=charts([curves_of(found.run_dir)]),
        output=output_ends(found),
        images=images({name: found.run_dir / name for name in pictures}),
        source=_highlighted(source_texts(found)),
    )
    return _present(page, to)


def compare_runs(
    runs: Runs = None, *, to: StrPath | None = None, runs_dir: StrPath | None = None
) -> Report:
    """Show what changed from the first run to the others, and whether it helped.

    The default is the run before the latest, and the latest.

    Example:
        compare_runs(ls_runs(order=eval_acc, limit=3))
    """
    found = narrow([], runs_dir, latest_n=2)[::-1] if runs is None else resolve(runs, runs_dir)
    return _present(_comparison_page(load_runs(found)), to)


def _comparison_page(runs: Sequence[Run]) -> str:
    return _render(
        "comparison.html",
        found=make_comparison(runs),
        legends=differences([run.flags for run in runs]),
        charts=charts([curves_of(run.run_dir) for run in runs]),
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
    templates.filters.update(brief=brief, exact=exact, size=size, span=span)
    templates.globals.update(WIDTH=WIDTH, HEIGHT=HEIGHT, MOST=MOST_CHARTS)
    return templates.get_template(template).render(values)


def _highlighted(texts: dict[str, str]) -> dict[str, Markup | None]:
    """None for the files that there is no room for."""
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
    if to is not None and is_url(to):
        raise ExportError(f"{to} is a URL. Save the page to a file on this machine.")
    path = Path(to or Path(tempfile.mkdtemp(prefix="tfruns-"), "report.html")).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise ExportError(f"{path} is no name for a page. End it in .html.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(page.encode(errors="backslashreplace"))
    except OSError as error:
        raise ExportError(f"Cannot write {path}: {error.strerror}.") from None
    notice(f"The page is {path}")
    if to is None and has_browser():
        open_in_browser(path.as_uri())
    return Report(page, path)
