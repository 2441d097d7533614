"""Make the manual's pictures from real runs of the example: `python -m tools.pictures`."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

import tfruns_py as runs

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs" / "images"
QUERY = "eval_acc > 0.97"


def make_tutorial_runs() -> None:
    runs.train("train.py", name="first", echo=False)
    runs.train("train.py", {"lr": 0.6}, name="fast", echo=False)
    runs.tune("train.py", {"lr": [0.05, 0.2, 0.6], "seed": [1, 2, 3]}, echo=False)


def picture_pages(page: Page) -> None:
    page.set_viewport_size({"width": 1100, "height": 770})
    page.set_content(runs.view_run("fast", to="run.html").html)
    page.screenshot(path=IMAGES / "run.png")
    page.set_viewport_size({"width": 1100, "height": 632})
    page.set_content(runs.compare_runs(["first", "fast"], to="comparison.html").html)
    page.screenshot(path=IMAGES / "comparison.png")


def picture_curves(page: Page) -> None:
    page.set_viewport_size({"width": 1280, "height": 720})
    with runs.tensorboard(QUERY, open_browser=False) as board:
        page.goto(f"{board.url}#scalars&tagFilter=^val|loss&_smoothingWeight=0")
        page.locator("tf-scalar-card .plot").first.wait_for()
        page.wait_for_timeout(3000)  # for the charts' animation
        page.screenshot(path=IMAGES / "board.png")
        page.goto("about:blank")


def picture_runs_tab(page: Page) -> None:
    page.set_viewport_size({"width": 1400, "height": 820})
    with runs.tensorboard(order="eval_acc", limit=100, open_browser=False) as board:
        page.goto(f"{board.url}#runs")
        tab = page.frame_locator("iframe").first
        tab.get_by_role("button", name="Scatter").click()
        for row in (0, 2, 3):
            tab.locator("tbody input[type=checkbox]").nth(row).check()
        page.wait_for_timeout(3000)  # for the small curves in the rows
        page.screenshot(path=IMAGES / "runs-tab.png")
        page.goto("about:blank")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        made_by_readers = shutil.ignore_patterns("tfruns")
        project = Path(folder, "spirals")
        shutil.copytree(ROOT / "examples" / "spirals", project, ignore=made_by_readers)
        # The proxy does not exist, so Chromium can reach nothing but localhost.
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--proxy-server=127.0.0.1:1"]
        )
        page = browser.new_page()
        with contextlib.chdir(project):
            make_tutorial_runs()
            runs.plot_runs(
                runs.ls_runs(order="lr asc"),
                "val_loss, val_acc",
                over="seed",
                to=IMAGES / "paper.png",
            )
            picture_pages(page)
            picture_curves(page)
            ranges = {"lr": runs.log_range(0.01, 2), "hidden": runs.int_range(8, 64)}
            runs.tune("train.py", ranges, trials=60, workers=2, echo=False)
            picture_runs_tab(page)


if __name__ == "__main__":
    main()
