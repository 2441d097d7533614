"""Links and the Runs tab, in Chromium against the real server."""

import csv
import io
import itertools
import json
import os
import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from tests.boards import label
from tests.support import TFRUNS, free_port, make_run, script, wait_for
from tfruns_py import latest_run, ls_runs, run_info, summarize_runs, tensorboard, train, view_run

expect.set_options(timeout=30_000)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def errors(page):
    """The console's errors. A test takes out those that it provokes."""
    found = []
    page.set_default_timeout(30_000)
    page.on("console", lambda m: m.type == "error" and found.append(f"{m.text} {m.location}"))
    page.on("dialog", lambda dialog: found.append(dialog.message))
    yield found
    assert found == []


class Tab:
    def __init__(self, page):
        self.page, self.frame = page, page.frame_locator("iframe").first
        self.find, self.field = self.frame.locator, self.frame.get_by_label
        self.rows = self.find("tbody tr")

    def button(self, name):
        return self.frame.get_by_role("button", name=name, exact=True)

    def headings(self):
        return self.find("th button").evaluate_all("all => all.map((each) => each.ariaLabel)")

    def show(self, where):
        self.field("Filter").fill(where)
        with self.page.expect_navigation(url=re.compile("/view/"), wait_until="load"):
            self.button("Show these").click()

    def export(self, ending=".csv", button="Export"):
        self.field("Format").select_option(ending)
        with self.page.expect_download() as download:
            self.button(button).click()
        return Path(download.value.path()).read_bytes()

    def exported_ids(self, button="Export"):
        return [
            row["id"] for row in csv.DictReader(self.export(".csv", button).decode().splitlines())
        ]

    def leave(self):
        """So that no request is made of a board that has stopped."""
        self.page.goto("about:blank")


@pytest.fixture
def tab(page, errors):
    return Tab(page)


def dashboard(page, name):
    """The page takes no click while TensorBoard draws, which is long for hundreds of runs."""
    page.get_by_role("tab", name=name).click(timeout=120_000)


def log_image_and_graph(run, side, operation):
    Image.new("RGB", (side, side)).save(picture := io.BytesIO(), "png")
    image = Summary.Image(height=side, width=side, encoded_image_string=picture.getvalue())
    graph = GraphDef()
    graph.node.add(name=f"{operation}_in", op="Placeholder")
    graph.node.add(name=operation, op="Relu", input=[f"{operation}_in"])
    writer = EventFileWriter(str(run / "logs"))
    writer.add_event(Event(wall_time=1, summary=Summary(value=[{"tag": "sample", "image": image}])))
    writer.add_event(Event(wall_time=1, graph_def=graph.SerializeToString()))
    writer.close()


def test_every_dashboard_follows_a_link_which_outlasts_reload_back_and_the_server(
    page, tab, errors
):
    old = make_run({"width": 1}, {"loss": range(30, 10, -1)}, sizes=None)
    new = make_run({"height": 2}, {"loss": range(300, 100, -10)}, sizes=None)
    log_image_and_graph(old, 3, "older")
    log_image_and_graph(new, 5, "newer")

    def visit(run, ticks, flag, side, operation):
        dashboard(page, "Scalars")
        expect(page.locator("tf-scalar-dashboard .item-label-container")).to_have_text([label(run)])
        expect(page.locator("tf-scalar-card .y-axis").first).to_contain_text(ticks)
        dashboard(page, "HParams")
        expect(page.locator("tf-hparams-table-view")).to_contain_text(flag)
        dashboard(page, "Images")
        expect(page.locator("tf-image-loader img")).to_have_js_property("naturalWidth", side)
        dashboard(page, "Graphs")
        expect(page.locator("tf-graph-scene #root")).to_contain_text(operation)
        dashboard(page, "Runs")

    with tensorboard(old, port=free_port()) as board:
        page.goto(board.url)
        visit(old, "2022", "width", 3, "older")
        tab.show("height == 2")
        visit(new, "200220", "height", 5, "newer")
        link = page.url

        colleague = Tab(page.context.browser.new_page())
        colleague.page.goto(f"{board.url}#runs")
        colleague.show("width == 1")
        expect(colleague.find(".on-board")).to_contain_text([old.name])
        page.reload()
        expect(tab.find(".on-board")).to_contain_text([new.name])
        colleague.page.go_back()
        expect(colleague.page).not_to_have_url(re.compile("/view/"))
        colleague.page.close()
        assert errors == []

    expect(page.locator("#tfruns-banner")).to_contain_text("This board has stopped")
    expect(tab.find("#board")).to_have_text("The board has stopped.")
    with tensorboard(old, port=urlsplit(link).port):
        expect(page.locator("#tfruns-banner")).to_be_hidden()
        expect(tab.find("#board")).to_have_text("1 run on the board, following the store.")
        expect(tab.find(".on-board")).to_contain_text([new.name])
        tab.leave()
    # While the server was down, the browser and TensorBoard's own script logged failed requests.
    errors[:] = [e for e in errors if not re.search(r"net::ERR_|^ERROR .*_file_hash=", e)]


@pytest.mark.timeout(600)
def test_a_sweep_of_300(page, tab, errors):
    grid = itertools.product(["adam", "sgd"], range(1, 11), range(5), range(3))
    for n, (opt, lr, depth, seed) in enumerate(grid):
        flags = {"opt": opt, "lr": lr / 1000, "depth": depth, "seed": seed, "epochs": 3}
        curves = {"loss": [3, 2, n % 7], "val_loss": [3, 1 + n / 1000, 2]}
        make_run(flags, curves, {"acc": n * 7 % 300 / 300}, sweep=opt)
    ranked = list(ls_runs(order="eval_acc").id)

    with tensorboard("completed") as board:
        page.goto(f"{board.url}?forceSVG=true&smoothing=0#timeseries")
        expect(page.locator("scalar-card").first.locator(".series-view path")).to_have_count(300)
        dashboard(page, "HParams")
        expect(page.locator("tf-hparams-query-pane")).to_contain_text("groups: 300")
        dashboard(page, "Scalars")
        lines = page.locator("tf-scalar-card").first.locator(".render-area path")
        wait_for(lambda: lines.count() >= 300)

        page.goto(f"{board.link(limit=3)}#runs")
        tab.button("All 300").click()
        expect(tab.find("#count")).to_have_text("1–100 of 300 runs")  # noqa: RUF001
        flags = ["flag_depth", "flag_lr", "flag_opt", "flag_seed"]
        wait_for(lambda: tab.headings()[:7] == ["status", "eval_acc", *flags, "metric_val_loss"])
        expect(tab.rows.first.locator("img").first).to_have_js_property("complete", True)
        assert b"<path" in page.request.get(tab.find("img").first.evaluate("i => i.src")).body()

        # Sorting, the best, and Back.
        tab.button("eval_acc").click()
        expect(tab.rows.first).to_contain_text(ranked[0])
        expect(tab.rows.first.locator(".best").first).to_have_text("0.996667")
        tab.button("eval_acc").click()
        expect(tab.rows.first).to_contain_text(ranked[-1])
        tab.button("eval_acc").click()
        expect(tab.find("th[aria-sort]")).to_have_count(0)
        for _ in range(2):
            page.evaluate("new Promise((done) => { onpopstate = () => done(); history.back(); })")
        expect(tab.rows.first).to_contain_text(ranked[0])

        # Each export holds all the matches, in the table's order.
        assert tab.exported_ids() == ranked
        assert [row["id"] for row in json.loads(tab.export(".json"))] == ranked
        assert list(pd.read_parquet(io.BytesIO(tab.export(".parquet"))).id) == ranked
        assert list(pd.read_excel(io.BytesIO(tab.export(".xlsx"))).id) == ranked
        for ending in (".tsv", ".jsonl", ".md", ".tex", ".html"):
            found = re.findall(r"2026-[-\dT]+Z-\w{4}", tab.export(ending).decode())
            assert list(dict.fromkeys(found)) == ranked

        # Columns: one that is computed, completion, their order, and a reload.
        tab.button("Columns").click()
        adder = tab.field("Add a column")
        expect(adder).to_be_focused()
        adder.press_sequentially("low = at(loss, argm")
        expect(tab.find("#column-choices li")).to_have_text(["argmin(", "argmax("])
        adder.press("Tab")
        adder.press_sequentially("val_loss))")
        adder.press("Enter")
        tab.button("Move low right").click()
        tab.find("#columns").get_by_label("flag_seed", exact=True).click()
        page.keyboard.press("Escape")
        wait_for(lambda: "flag_seed" not in tab.headings())
        tab.find("th", has=tab.button("flag_opt")).drag_to(tab.find("th").nth(1))
        page.reload()
        wait_for(lambda: tab.headings()[:4] == ["flag_opt", "status", "eval_acc", "low"])
        assert tab.export().startswith(b"id,flag_opt,status,eval_acc,low,flag_depth")

        # The keyboard: filter, tick, open, close, and then compare.
        tab.find("#count").click()
        page.keyboard.press("/")
        page.keyboard.type("low == 2 and eval_acc * 300 > 294.5\n")
        expect(tab.rows).to_have_count(5)
        for key in ("ArrowDown", "Space", "j", "j", "Shift+Space", "Enter"):
            page.keyboard.press(key)
        expect(tab.find("#ticked")).to_contain_text("3 ticked")
        inner = tab.frame.frame_locator("iframe")
        expect(inner.locator("h1")).to_contain_text(ranked[2])
        page.keyboard.press("k")
        expect(inner.locator("h1")).to_contain_text(ranked[1])
        page.keyboard.press("Escape")
        expect(tab.find("aside")).to_have_count(0)
        tab.button("Compare").click()
        for run_id in ranked[:3]:
            expect(inner.locator("body")).to_contain_text(run_id[-4:])
        tab.button("Close").click()
        assert tab.exported_ids("Download") == ranked[:3]
        tab.button("Chart").click()
        expect(page.locator("runs-selector")).to_contain_text(ranked[2][-4:])
        expect(page.locator("runs-selector")).not_to_contain_text(f"{ranked[3][-4:]} ")

        # The scatter, and groups.
        dashboard(page, "Runs")
        tab.button("Untick all").click()
        tab.button("All 300").click()
        expect(tab.rows).to_have_count(100)
        tab.button("Scatter").click()
        expect(tab.find("circle")).to_have_count(300)
        box = tab.find("svg").bounding_box()
        page.mouse.move(box["x"] + 1, box["y"] + 1)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] - 1, box["y"] + box["height"] - 1)
        page.mouse.up()
        expect(tab.find("#ticked")).to_contain_text("300 ticked")
        tab.button("Untick all").click()
        tab.button("Scatter").click()

        tab.field("Group").select_option("By sweep")
        expect(tab.rows).to_have_count(2)
        tab.rows.first.click()
        expect(tab.rows.nth(1)).to_contain_text(ranked[0])
        tab.field("Group").select_option("Mean over seed")
        means = summarize_runs(ls_runs())
        expect(tab.rows.first.locator(".best").first).to_contain_text(
            f"{means.eval_acc_mean.max():.4g}"
        )
        exported = pd.read_csv(io.BytesIO(tab.export()))
        assert list(exported.eval_acc_mean) == pytest.approx(list(means.eval_acc_mean))
        tab.show("lr == 0.001 and depth == 0")
        dashboard(page, "Time Series")
        expect(page.locator("runs-selector")).to_contain_text("mean opt=sgd")
        tab.leave()


def test_watching_and_acting_on_a_run_with_markup_in_it(page, tab, errors, spawn):
    source = """
        import itertools, time
        from tfruns_py import flags, log_metrics
        flags(text="")
        for step in itertools.count():
            log_metrics(loss=1 / (1 + step))
            print(f"<b>step</b> {step}", flush=True)
            time.sleep(0.3)
    """
    with tensorboard(limit=10) as board:
        page.goto(board.url)
        expect(page.locator("#tfruns-banner")).to_contain_text("Waiting for runs")
        done = make_run({"depth": 1}, {"loss": [1]}, name=MARKUP)
        dashboard(page, "HParams")
        expect(page.locator("#tfruns-banner")).to_be_hidden()
        header = page.locator("tf-hparams-table-view")
        expect(header).to_contain_text("depth")
        spawn(*TFRUNS, "train", script(source), "--text", MARKUP, stdout=subprocess.DEVNULL)
        expect(header).to_contain_text("text")

        dashboard(page, "Runs")
        expect(tab.button("1 running")).to_be_visible()
        expect(tab.rows).to_contain_text([MARKUP, MARKUP])
        tab.rows.first.locator("code").click()
        output = tab.frame.get_by_role("log")
        expect(output).to_contain_text("<b>step</b> 0")

        # What the viewer has selected stays so while the run goes on.
        tab.rows.last.locator("b").select_text()
        cell = tab.rows.first.locator("td:has(img)")
        printed, loss = output.text_content(), cell.text_content()
        expect(output).not_to_have_text(printed)
        expect(cell).not_to_have_text(loss)
        assert tab.rows.last.evaluate("() => String(getSelection())") == MARKUP

        tab.button("Tag").click()
        tab.field("Tags to add").fill(f"{MARKUP}, best")
        tab.field("Tags to add").press("Enter")
        expect(tab.find(".tag")).to_have_text([MARKUP, "best"])
        tab.button("Note").click()
        tab.field("Text", exact=True).fill(f"{MARKUP}\nagain")
        tab.button("Save").click()
        expect(tab.frame.frame_locator("iframe").locator(".note")).to_contain_text(MARKUP)
        tab.button("Tag").click()
        tab.find("dialog").get_by_label("best").uncheck()
        tab.button("Save").click()
        expect(tab.find(".tag")).to_have_text([MARKUP])
        tab.button("Stop").click()
        tab.find("dialog").get_by_role("button", name="Stop").click()
        expect(tab.find("#notice")).to_contain_text("Stopped 1 run.")
        run = latest_run()
        assert (run.status, run.tags, run["note"]) == ("interrupted", [MARKUP], f"{MARKUP}\nagain")

        tab.button("Close").click()
        tab.field("Tick all matches").click()
        tab.button("Archive").click()
        expect(tab.find(".empty")).to_be_visible()
        assert len(ls_runs(archived=True)) == 2
        tab.button("Undo").click()
        expect(tab.rows).to_have_count(2)
        assert run_info(done).name == MARKUP

        # Another site can frame the board, but a click that it steers changes nothing.
        page.goto(f"{board.url.replace('localhost', '127.0.0.1')}health")
        page.set_content(f'<iframe src="{board.url}#runs&open={run.id}" width=1200 height=700>')
        framed = page.frame_locator("iframe").frame_locator("iframe")
        framed.get_by_role("button", name="Archive").click()
        expect(framed.get_by_role("alert")).to_contain_text("from another site's page")
        assert "403" in errors.pop()
        assert len(ls_runs()) == 2
        tab.leave()


def test_the_table_starts_as_the_board_and_stays_as_it_is_left(
    page, tab, errors, project, monkeypatch
):
    script("import sys; sys.modules['openpyxl'] = None", "site/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(project / "site"), prepend=os.pathsep)
    made = [make_run({f"flag{k:02}": n + k for k in range(30)}, {"loss": [n]}) for n in range(6)]
    with tensorboard(made[:2]) as board:
        page.goto(f"{board.url}#runs")
        assert tab.exported_ids() == [made[1].name, made[0].name]
        page.goto(f"{board.link(latest_n=4)}#runs")
        assert tab.exported_ids() == [run.name for run in made[:1:-1]]

        heading = tab.button("flag_flag29")
        heading.scroll_into_view_if_needed()
        before = tab.headings(), tab.find("#scroller").evaluate("box => box.scrollLeft")
        for first in (made[5], made[2]):
            heading.click()
            expect(tab.find("th[aria-sort]")).to_have_count(1)
            expect(tab.rows.first).to_contain_text(first.name)
        assert tab.headings() == before[0]
        expect(heading).to_be_in_viewport()
        expect(heading).to_be_focused()

        tab.field("Format").select_option(".xlsx")
        tab.button("Export").click()
        make_run({"flag00": 99})
        expect(tab.rows.last).to_contain_text("99")
        expect(tab.frame.get_by_role("alert")).to_contain_text("needs openpyxl")
        assert "400" in errors.pop()

        for width in (390, 700, 1280):
            page.set_viewport_size({"width": width, "height": 700})
            tab.find("#scroller").evaluate("box => box.scrollTo(0, 0)")
            expect(page.get_by_role("tab", name="Runs")).to_be_in_viewport(ratio=0.95)
            for part in ("Show these", "Columns", "Export", "status", "flag_flag00"):
                expect(tab.button(part)).to_be_in_viewport(ratio=1)
        expect(tab.find("body")).to_have_css("background-color", "rgb(255, 255, 255)")
        page.emulate_media(color_scheme="dark")
        page.reload()
        expect(tab.find("body")).to_have_css("background-color", "rgb(38, 39, 43)")
        tab.leave()


def test_10_000_runs_of_100_columns_stay_quick(page, tab):
    for n in range(10_000):
        make_run({f"x{k}": n % (k + 2) for k in range(80)}, None, {f"acc{k}": n for k in range(20)})
    assert len(ls_runs(limit=1)) == 1

    def spent():
        """By the server and the browser. Time on the clock depends on what else is running."""
        times = (process.cpu_times() for process in psutil.Process().children(recursive=True))
        return sum(each.user + each.system for each in times)

    def cost(work, finished):
        before = spent()
        work()
        finished()
        return spent() - before

    with tensorboard() as board:
        page.goto(f"{board.url}#runs")
        expect(tab.find(".best").first).to_have_text("9999")
        assert len(tab.headings()) > 100
        top = tab.rows.first.locator("td").nth(2)
        costs = {
            "page": cost(tab.field("Next page").click, lambda: expect(top).to_have_text("9899")),
            "sort": cost(
                tab.find("th button[title=flag_x79]").click,
                lambda: expect(top).to_have_text("9962"),
            ),
            "filter": cost(
                lambda: tab.field("Filter").fill("eval_acc0 < 5000 "),
                lambda: expect(top).to_have_text("4940"),
            ),
        }
        assert max(costs.values()) < 4
        tab.leave()


def test_a_stale_run_is_marked_and_its_page_leads_to_its_relatives(page, tab):
    source = "from tfruns_py import *; log_eval(acc=int(open('data.txt').read()))"
    script("1", "data.txt")
    parent = train(script(source), name="base")
    child = train(script("pass", "child.py"), parent=parent, name="tuned")
    script("2", "data.txt"), train("train.py", name="fresh")
    with tensorboard(port=free_port()) as board:
        page.goto(f"{board.url}#runs")
        expect(tab.rows.filter(has=tab.find(".stale")).locator("b")).to_have_text(["tuned", "base"])
        expect(tab.find(".stale").first).to_have_attribute("title", "Changed since: 'data.txt'")
        tab.rows.filter(has_text="tuned").click()
        report = tab.frame.frame_locator("iframe[title=Page]")
        report.get_by_role("link", name=parent.id).click()
        expect(report.get_by_role("link", name=child.id)).to_be_visible()
        tab.leave()
    page.goto(view_run(child, to="child.html").path.absolute().as_uri())
    page.get_by_role("link", name=parent.id).click()
    expect(page.locator(".relative:visible h2").first).to_contain_text("base")
