import pytest
from playwright.sync_api import expect

from tests.support import script
from tfruns_py import compare_runs, ls_runs, tag_runs, train, view_run

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def visit(page):
    """Opens a report, and holds that it asks for nothing, logs nothing and fits a phone."""
    faults = []
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))

    def open_page(report):
        page.set_viewport_size({"width": 375, "height": 700})
        page.goto(report.path.absolute().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert faults == []
        return page

    return open_page


def test_our_runs_with_markup_everywhere(visit):
    source = f"""
        from PIL import Image
        from tfruns_py import flags, log_metrics
        F = flags(text="")
        print({MARKUP!r})
        log_metrics({{{MARKUP!r}: len(F.text), "diverged": float("nan")}})
        Image.new("RGB", (8, 8)).save({MARKUP + ".png"!r})
        raise ValueError({MARKUP!r})
    """
    train(script(""))
    run = train(script(source), {"text": MARKUP + "\x1b[31m"}, name=MARKUP, check=False)
    tag_runs(run, add=MARKUP, note=MARKUP)
    page = visit(view_run(to="run.html"))
    for part in ("h1", ".tag", ".note", ".error", ".charts", ".from-end", ".images", ".code"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    expect(page.locator("dd", has_text=MARKUP + "\\x1b[31m")).to_be_visible()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [8]

    page = visit(compare_runs(to="both.html"))
    for part in ("header", ".columns", ".diff"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)


def test_rs_runs(r_runs, visit):
    for run_id in ls_runs().id:
        page = visit(view_run(run_id, to="run.html"))
        expect(page.locator("summary", has_text=".R")).to_be_visible()
    page = visit(compare_runs(ls_runs(), to="all.html"))
    assert page.locator("svg path").count() > 7
