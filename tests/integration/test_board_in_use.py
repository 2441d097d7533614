"""What a viewer has set up stays, and what is on the screen is true, as runs and filters change."""

import csv
import re

import pytest
from playwright.sync_api import expect
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from tests.boards import label
from tests.integration.test_workbench import Tab, dashboard, log_image_and_graph
from tests.support import make_run
from tfruns_py import ls_runs, run_info, tensorboard

expect.set_options(timeout=30_000)
#: The labels of a drawing that stick out of it.
CUT_OFF = """svg => [...svg.querySelectorAll("text")].filter((text) => {
  const [a, b] = [text.getBoundingClientRect(), svg.getBoundingClientRect()];
  return a.left < b.left || a.right > b.right || a.top < b.top - 1 || a.bottom > b.bottom + 1;
}).map((text) => text.textContent)"""


@pytest.fixture
def tab(page):
    page.set_viewport_size({"width": 1440, "height": 800})
    return Tab(page)


def test_tabs_in_the_background_catch_up_and_hparams_keeps_its_filters(page, tab):
    def finish(opt, lr, **results):
        return make_run({"opt": opt, "lr": lr}, {"loss": [2, lr]}, results, sizes=None)

    def wait_for_reloads():
        """News brings presses of the reload button, at the next three polls."""
        for _ in range(4):
            page.wait_for_event(
                "response", lambda r: "runs/state" in r.url and not r.frame.parent_frame
            )

    first, _, _ = finish("adam", 3, f1=0.1), finish("sgd", 3, f1=0.2), finish("adam", 1, f1=0.3)
    log_image_and_graph(first, 3, "older")
    with tensorboard("completed") as board:
        page.goto(f"{board.url}#scalars")
        expect(page.locator("tf-scalar-card")).to_have_count(1)
        dashboard(page, "Graphs")
        expect(page.locator("tf-graph-scene #root")).to_contain_text("older")
        dashboard(page, "HParams")
        pane, table = page.locator("tf-hparams-query-pane"), page.locator("tf-hparams-table-view")
        pane.locator("paper-checkbox", has_text="sgd").click()
        least = pane.locator(".hparam", has_text="lr").locator("input").first
        least.fill("2")
        wait_for_reloads()  # since one closes a menu that is open
        for menu, choice in [("Sort by", "eval_f1"), ("Direction", "Descending")]:
            pane.locator(f"paper-dropdown-menu[label='{menu}']").click()
            pane.locator("paper-item", has_text=choice).click()
        expect(pane).to_contain_text("groups: 1")

        dashboard(page, "Runs")
        finish("lion", 5, f1=0.9)
        new = make_run({"opt": "adam", "lr": 4}, {"gain": [1]}, {"acc": 0, "f1": 0.8}, sizes=None)
        log_image_and_graph(new, 3, "newer")
        expect(tab.find(".on-board")).to_have_count(5)
        wait_for_reloads()  # so that none is spent on another tab

        dashboard(page, "HParams")
        expect(pane).to_contain_text("groups: 2")
        expect(pane.locator("paper-checkbox", has_text="lion")).not_to_be_checked()
        expect(least).to_have_value("2")
        expect(table).to_contain_text("eval_acc")
        expect(table.locator("tbody tr").first).to_have_accessible_name(re.compile(label(new)))
        expect(pane.locator("paper-dropdown-menu[label='Sort by'] input")).to_have_value("eval_f1")
        dashboard(page, "Scalars")
        expect(page.locator("tf-scalar-dashboard")).to_contain_text("gain")
        dashboard(page, "Graphs")
        expect(page.locator("tf-graph-controls")).to_contain_text(label(new))
        tab.leave()


def test_the_filter_menus_and_actions_do_what_they_say(page, tab):
    curves = {"loss": [1], "Loss/train": [1], "val_loss": [1], "val_loss2": [1]}
    made = [
        make_run(
            {"lr": n // 2, "seed": n % 2}, curves, {"ขาว": n, "ข้าว": 0, "acc": min(n, 3)}, **ending
        )
        for n, ending in enumerate([{}, {}, {}, {}, {"status": "failed"}])
    ]
    with tensorboard(limit=9) as board:
        page.goto(f"{board.url}#runs")
        where, alerts = tab.field("Filter"), tab.frame.get_by_role("alert")
        expect(tab.find("tr:has(.best) code")).to_have_text([made[3].name])

        where.press_sequentially("0 < loss\n")
        expect(page).to_have_url(f"{board.url}#runs&where=0%20%3C%20loss")
        where.fill("2 < eval_ข")
        expect(tab.find("#choices li")).to_have_count(2)
        name = tab.find("#choices li").last.text_content()
        for key in ("ArrowUp", "Enter"):
            where.press(key)
        expect(where).to_have_value(f"2 < {name} ")

        where.fill("0 < vall")
        tab.button("Show these").click()
        expect(alerts).to_have_count(2)
        where.fill("0 < val_loss")  # for which there are completions
        expect(alerts).to_have_count(0)

        where.press("Escape")
        tab.button("Columns").click()
        tab.field("Add a column").fill("los")
        expect(tab.find("#column-choices")).to_be_visible()
        page.keyboard.press("Escape")
        expect(tab.find("#columns")).to_be_hidden()

        for run in (made[1], made[3], made[0]):
            tab.field(f"Tick {run.name}").click()
        tab.button("Note").click()
        tab.field("Text", exact=True).fill("first words")
        tab.button("Save").click()
        expect(tab.find("#notice")).to_contain_text("Set the note")
        tab.button("Note").click()
        assert tab.field("Text", exact=True).input_value() == "first words"
        page.keyboard.press("Escape")

        heading = tab.frame.frame_locator("iframe").locator("h1")
        tab.button("Compare").click()
        expect(heading).to_have_text(f"2 runs against {label(made[1])}")
        tab.show("lr == 0")
        expect(heading).to_have_text(f"2 runs against {label(made[1])}")
        for count in (2, 3):
            tab.field(f"Tick {made[1].name}").click()
            expect(tab.find("#ticked")).to_contain_text(f"{count} ticked")
        tab.button("Compare").click()
        assert f"open={made[1].name}" in page.url
        heading.click()
        page.keyboard.press("Escape")
        expect(tab.find("aside")).to_have_count(0)

        tab.button("Archive").dblclick()
        expect(tab.find("dialog")).to_contain_text("Archive 3 runs?")
        expect(alerts).to_contain_text(f"1 run that the table does not show: {label(made[3])}.")
        tab.button("Cancel").click()
        tab.button("Untick 1 out of sight").click()
        tab.button("Archive").dblclick()
        expect(tab.rows).to_have_count(0)
        where.fill("nonsense > 1")
        tab.button("Export").click()
        expect(alerts).to_have_count(2)
        where.fill("")
        expect(alerts).to_have_count(0)
        assert len(ls_runs(archived=True)) == 2
        tab.button("Undo").dblclick()
        expect(tab.find("#notice")).to_have_text("Restored 2 runs.×")  # noqa: RUF001
        assert run_info(made[1])["note"] == "first words"

        tab.field("Group").select_option("Mean over seed")
        tab.field("Tick lr=1").click()
        [mean] = csv.DictReader(tab.export(".csv", "Download").decode().splitlines())
        assert (mean["flag_lr"], mean["eval_acc_mean"]) == ("1", "2.5")
        tab.leave()


def test_with_many_tabs_many_flags_and_long_names_all_that_matters_is_in_sight(page, tab):
    for n in range(8):
        flags = {f"a_long_name_of_a_flag_{k:02}": n + k for k in range(40)}
        flags |= {"data": f"/mnt/WMWMWMWMWMWMWMWM/SET_{n}/WMWMWMWM.csv", "big": 10**9 + n / 100}
        run = make_run(flags, {"loss": [n], "val_loss": [n]}, sizes=None)
    plugins = "images audio histograms text pr_curves mesh graphs custom_scalars"
    logged = [
        {"tag": name, "metadata": {"plugin_data": {"plugin_name": name}, "data_class": 2}}
        for name in plugins.split()
    ]
    writer = EventFileWriter(str(run / "logs"))
    writer.add_event(Event(wall_time=1, summary={"value": logged}))
    writer.close()
    with tensorboard("loss >= 0") as board:
        page.goto(f"{board.url}#timeseries")
        expect(page.get_by_role("tab")).to_have_count(13)
        expect(page.get_by_role("tab", name="Runs")).to_be_in_viewport(ratio=1)
        dashboard(page, "Runs")
        for name in ("flag_a_long_name_of_a_flag_00", "metric_val_loss", "metric_loss"):
            expect(tab.button(name)).to_be_in_viewport(ratio=1)

        tab.button("Scatter").click()
        for width, across, up in [(1440, "big", "data"), (700, "data", "big")]:
            page.set_viewport_size({"width": width, "height": 800})
            tab.field("Horizontal axis").select_option(f"flag_{across}")
            tab.field("Vertical axis").select_option(f"flag_{up}")
            labels = tab.find("svg text[transform]" if across == "data" else "svg text[x]")
            expect(labels.filter(has_text="SET_")).to_have_count(8)
            assert tab.find("svg").evaluate(CUT_OFF) == []
        numbers = tab.find("svg text", has_not_text="SET_").all_text_contents()
        assert len(set(numbers)) == len(numbers) > 1
        tab.leave()
