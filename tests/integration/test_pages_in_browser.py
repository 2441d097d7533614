import itertools
import math

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.support import make_run, script, write_events
from tfruns_py import compare_runs, export_runs, ls_runs, tag_runs, train, view_run

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def visit(page):
    """Opens a page, and holds that it asks for nothing, logs nothing and fits a phone."""
    faults = []
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))

    def open_page(report):
        page.set_viewport_size({"width": 375, "height": 700})
        page.goto(getattr(report, "path", report).absolute().as_uri())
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
    charts = ".charts >> nth=0"  # a slow run has system curves after these
    for part in ("h1", ".tag", ".note", ".error", charts, ".from-end", ".images", ".code"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    expect(page.locator("dd", has_text=MARKUP + "\\x1b[31m")).to_be_visible()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [8]

    page = visit(compare_runs(to="both.html"))
    for part in ("header", ".columns", ".diff"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [8]


def test_rs_runs(r_runs, visit):
    for run_id in ls_runs().id:
        page = visit(view_run(run_id, to="run.html"))
        expect(page.locator("summary", has_text=".R")).to_be_visible()
    page = visit(compare_runs(ls_runs(), to="all.html"))
    assert page.locator("svg path").count() > 7


def test_twenty_runs_have_distinct_lines_every_finite_point_and_one_best(visit):
    made = [
        make_run({"units": [64] if n else 64}, {"loss": [n, math.nan] * 5}, {"acc": -abs(n - 11)})
        for n in range(20)
    ]
    page = visit(compare_runs(made, to="all.html"))
    look = "all => all.map(p => getComputedStyle(p)).map(s => [s.stroke, s.strokeDasharray])"
    lines = page.locator("g.run path").evaluate_all(look)
    assert len({colour for colour, _ in lines}) == 20
    assert len({dashes for _, dashes in lines[::6]}) == 4
    assert page.locator("header .key path").evaluate_all(look) == lines
    expect(page.locator("g.run0 circle")).to_have_count(5)
    expect(page.locator("tr", has_text="★ best")).to_contain_text(made[11].name[-4:])
    expect(page.locator("table").first.locator("td")).to_have_text(["", "64", *["[64]"] * 19])


def test_a_page_hides_no_flag_without_saying_so(visit):
    for count in (40, 100):
        page = visit(view_run(make_run({f"flag{n:03}": n for n in range(count)}), to="run.html"))
        if count == 100:
            page.get_by_text("And 40 more").click()
        expect(page.locator("dt", has_text="flag").locator("visible=true")).to_have_count(count)
        assert page.locator("dl").evaluate_all(
            "l => l.every(e => e.scrollHeight <= e.offsetHeight)"
        )


def test_the_export_sorts_and_searches_all_rows_under_a_fixed_header(visit):
    hostile = f"</script></td>{MARKUP}<script>alert(1)</script>"
    losses = [10, math.nan, 9, -math.inf, 1e-7, 1 + 2e-9, 1 + 1e-9, *[2] * 593]
    notes = ["Wide net", "wide", hostile, *[None] * 596, "the last is a wide NET"]
    frame = pd.DataFrame({"id": [f"r{n}" for n in range(600)], "loss": losses, hostile: notes})
    page = visit(export_runs(frame, "runs.html"))

    def ids():
        return page.locator("td:first-child").all_text_contents()

    expect(page.locator("output")).to_have_text("600 rows, the first 500 shown")
    page.get_by_role("button", name="Show all").click()
    page.get_by_role("button", name="loss").click()
    assert (ids()[:3], ids()[-5:]) == (["r0", "r2", "r7"], ["r5", "r6", "r4", "r3", "r1"])
    page.keyboard.press("Enter")
    assert (ids()[:4], ids()[-1]) == (["r3", "r4", "r6", "r5"], "r1")
    page.locator("td").last.scroll_into_view_if_needed()
    expect(page.locator("th").last).to_be_in_viewport()
    expect(page.locator("td", has_text="r3").first).not_to_be_in_viewport()

    page.get_by_role("searchbox").fill("net WIDE")
    assert ids() == ["r599", "r0"]
    expect(page.locator("output")).to_have_text("2 of 600 rows")
    page.get_by_role("button", name="loss").click()
    assert ids() == ["r0", "r599"]
    page.get_by_role("searchbox").fill("<img")
    expect(page.locator("td").last).to_have_text(hostile)
    expect(page.locator("th").last).to_have_text(hostile)
    expect(page.locator("img")).to_have_count(0)

    plain = page.context.browser.new_page(java_script_enabled=False)
    plain.goto(page.url)
    expect(plain.locator("td", has_text="r599")).to_be_visible()
    expect(plain.get_by_role("searchbox")).to_be_hidden()


def test_runs_that_differ_in_a_long_path_are_all_in_sight(visit):
    path = "/scratch/" + "imagenet_preprocessed_" * 6
    made = [
        make_run({"data": f"{path}{n}", path: n}, {}, {path: n}, host=path * n) for n in (1, 2, 3)
    ]
    for count, width in [(2, 375), (2, 1400), (3, 800)]:
        page = visit(compare_runs(made[:count], to="both.html"))
        page.set_viewport_size({"width": width, "height": 700})
        hidden = "all => all.map(box => box.scrollWidth - box.clientWidth)"
        assert page.locator(".wide").evaluate_all(hidden) == [0, 0, 0]
        expect(page.locator("td", has_text=f"{path}{count}")).to_be_visible()


def test_a_charts_labels_are_whole_apart_and_different(visit):
    run = make_run(curves={"tiny": [-1.23451e-05, -1.23456e-05], "close": [1000000, 1000001]})
    for name, first, stride in [
        ("resumed", 123456789, 1),
        ("tokens", 0, 10**9),
        ("on", 10**7, 500),
    ]:
        write_events(run / name, [(name, first + n * stride, n) for n in range(6)])
    page = visit(view_run(run, to="run.html"))
    measure = """all => all.map(svg => [svg, ...svg.querySelectorAll("text")].map(
        part => [part.textContent, part.getBoundingClientRect().toJSON()]))"""
    charts = page.locator("figure > svg").evaluate_all(measure)
    assert len(charts) == 5
    for (_, frame), *labels in charts:
        assert all(frame["left"] <= b["left"] < b["right"] <= frame["right"] for _, b in labels)
        bottom = labels[-1][1]["top"]
        steps = [(text, box) for text, box in labels if box["top"] == bottom]
        for axis in (steps, labels[: -len(steps)]):
            assert len({text for text, _ in axis}) == len(axis) > 1
        assert all(a["right"] < b["left"] for (_, a), (_, b) in itertools.pairwise(steps))
    assert "5B" in page.locator("svg text").all_text_contents()


def test_the_export_wraps_long_cells_and_finds_a_number_whole(visit):
    rates = [0.1, 0.15, 10.1, -0.1, 0.001, 0.01]
    notes = ["x" * 500, "long words " * 50, "v1.0.1", "0.12", None, "was lr=0.1."]
    page = visit(
        export_runs(pd.DataFrame({"id": [*"abcdef"], "note": notes, "lr": rates}), "a.html")
    )
    page.set_viewport_size({"width": 800, "height": 700})
    expect(page.locator("th").last).to_be_in_viewport(ratio=1)
    for typed, found in {"0.1": "af", "1e-3": "e", "-0.1": "d", "0.15 WORD": "b"}.items():
        page.get_by_role("searchbox").fill(typed)
        expect(page.locator("td:first-child")).to_have_text([*found])
