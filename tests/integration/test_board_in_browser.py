import csv
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.boards import label, shown
from tests.support import free_port, listens, make_run, wait_for
from tfruns_py import ls_runs, tensorboard
from tfruns_py.columns import eval_acc

expect.set_options(timeout=30_000)
MARKUP = "<img src=x onerror=alert(1)>"


def test_the_runs_tab(page):
    made = [
        make_run({"lr": n, "text": MARKUP}, {"Loss/train": [n]}, {"acc": n / 4}) for n in range(4)
    ]
    with tensorboard(eval_acc > 0.5) as board:
        page.goto(f"{board.url}#runs")
        tab = page.frame_locator("iframe")
        where, rows = tab.get_by_label("Filter"), tab.locator("tbody tr")
        expect(where).to_have_value("eval_acc > 0.5")
        expect(rows).to_have_count(1)
        expect(rows.first).to_contain_text(MARKUP)

        where.fill("eval_accc > 0")
        expect(tab.get_by_role("alert")).to_contain_text("Did you mean 'eval_acc'?")
        where.fill("")
        where.press_sequentially("Loss/")
        expect(tab.locator("#choices li")).to_have_text(["`metric_Loss/train`"])
        where.press("Tab")
        where.press_sequentially("< 3")
        expect(rows).to_have_count(3)

        for best in (made[2], made[0]):
            tab.get_by_role("button", name="flag_lr").click()
            expect(rows.first).to_contain_text(best.name)
        tab.get_by_label("Limit").fill("2")
        with page.expect_download() as download:
            tab.get_by_role("button", name="Export").click()
        exported = csv.DictReader(Path(download.value.path()).read_text().splitlines())
        assert [row["id"] for row in exported] == [run.name for run in made[:2]]

        tab.get_by_role("button", name="Show these").click()
        expect(tab.locator(".on-board")).to_have_count(2)
        assert shown(board) == [label(made[3])]
        page.get_by_role("tab", name="Time Series").click()
        expect(page.locator("runs-selector")).to_contain_text(label(made[0], "lr=0"))
        expect(page.locator("runs-selector")).not_to_contain_text(label(made[3]))


def test_a_run_appears_on_an_open_page_by_itself(page):
    first = make_run(curves={"loss": [1]})
    with tensorboard("completed") as board:
        page.goto(board.url)
        expect(page.locator("runs-selector")).to_contain_text(label(first))
        for idle_ms in (0, 6000):
            page.wait_for_timeout(idle_ms)
            new = make_run(curves={"loss": [2]})
            expect(page.locator("runs-selector")).to_contain_text(label(new), timeout=10_000)


def test_the_hparams_tab_has_every_run_and_column(page):
    make_run({"height": 170, "dropout": 0.1}, {"loss": [1]}, {"acc": 0.625})
    make_run({"weight": 60, "dropout": None}, {"loss": [float("nan")]})
    make_run({"dropout": "auto"}, status="failed")
    with tensorboard(ls_runs()) as board:
        page.goto(f"{board.url}#hparams")
        table = page.locator("tf-hparams-table-view")
        for text in ("height", "weight", "eval_acc", "170.00", "60.000", "0.62500", "None", "auto"):
            expect(table.get_by_text(text, exact=True)).to_be_visible()


@pytest.mark.parametrize("path_prefix", ["", "/team"])
def test_under_jupyterhub_a_board_goes_through_the_users_proxy(
    path_prefix, page, spawn, monkeypatch
):
    run = make_run(curves={"loss": [1]})
    port = free_port()
    home = f"http://localhost:{port}/user/a/"
    options = {"base_url": "/user/a/", "port": port, "allow_root": True, "open_browser": False}
    words = [f"--ServerApp.{name}={value}" for name, value in options.items()]
    spawn(sys.executable, "-m", "jupyter_server", "--IdentityProvider.token=t", *words)
    wait_for(lambda: listens(port))

    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/a/")
    with tensorboard(path_prefix=path_prefix) as board:
        page.goto(f"{home}?token=t")
        page.set_content(board._repr_html_())
        frame = page.frame_locator("iframe")
        expect(frame.locator("runs-selector")).to_contain_text(label(run))
        assert page.frames[1].url.startswith(f"{home}proxy/")
        frame.get_by_role("tab", name="Runs").click()
        tab = frame.frame_locator("iframe")
        tab.get_by_role("button", name="Show these").click()
        expect(tab.locator("#board")).to_contain_text("following the store")


def test_a_token_is_asked_for_once_and_another_site_cannot_use_it(page):
    run = make_run(curves={"loss": [1]})
    with tensorboard(token="hunter2", path_prefix="/team") as board, tensorboard("x/") as other:
        page.goto(board.url)
        page.get_by_label("needs a token").fill("hunter2")
        page.get_by_role("button").click()
        expect(page.locator("runs-selector")).to_contain_text(label(run))
        assert "hunter2" not in page.url

        page.goto(f"{other.url}health")  # another origin, and one that the cookie is sent from
        change = f"{board.url}data/plugin/runs/act"
        with page.expect_response(change) as answer:
            page.evaluate(
                "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'})",
                change,
            )
        assert answer.value.status == 403
