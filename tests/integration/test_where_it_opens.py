"""The board's main path in notebooks and through proxies, and what other sites cannot do."""

import json
import sys
import types
from urllib.parse import urlsplit

import nbformat
import pytest
from playwright.sync_api import expect

from tests.boards import label
from tests.services.proxies import Nginx, jupyterhub
from tests.support import make_run
from tfruns_py import tensorboard

expect.set_options(timeout=60_000)
# It names no runs, so the answer is 400 where changes are let through, and 403 where they are not.
CHANGE = """async () => (await fetch(
  location.pathname.replace(/view.*/, "") + "data/plugin/runs/act",
  {method: "POST", headers: {"Content-Type": "application/json"}, body: "{}"},
)).status"""


@pytest.fixture
def runs():
    return [make_run({"lr": n}, {"loss": [n, 0]}) for n in (1, 2)]


def port_of(board):
    return urlsplit(board.url).port


def runs_tab(board):
    board.get_by_role("tab", name="Runs").click()
    return board.frame_locator("iframe")


def walk(board, runs):
    """`board` is a page or a frame that shows both runs."""
    expect(board.locator("runs-selector")).to_contain_text(label(runs[0]))
    tab = runs_tab(board)
    tab.get_by_label("Filter").fill("lr == 2")
    expect(tab.locator("tbody tr")).to_have_count(1)
    assert board.locator("body").first.evaluate(CHANGE) == 400


def test_inline_in_a_notebook_at_any_loopback_address(page, spawn, runs):
    with tensorboard("completed") as board:
        nginx = Nginx(spawn, port_of(board))
        for host in ("localhost", "127.0.0.1", "[::1]"):
            page.goto(nginx.page(board._repr_html_(), host))
            expect(page.frame_locator("iframe").locator("runs-selector")).to_contain_text("lr=2")
        walk(page.frame_locator("iframe"), runs)


def test_with_a_token_in_a_sandboxed_frame_of_another_site_as_in_vs_code(page, spawn, runs):
    with tensorboard("completed", token=True) as board:
        nginx = Nginx(spawn, port_of(board))
        output = nginx.page(board._repr_html_(), "output.localhost")
        allowed = "allow-scripts allow-same-origin allow-forms"
        editor = f'<iframe src="{output}" sandbox="{allowed}" width="1380" height="780"></iframe>'
        page.goto(nginx.page(editor, "editor.localhost"))
        walk(page.frame_locator("iframe").frame_locator("iframe"), runs)


def test_in_colab_the_page_asks_for_the_boards_address(page, spawn, runs, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.colab", types.ModuleType("google.colab"))
    with tensorboard("completed") as board:
        nginx = Nginx(spawn, port_of(board))
        proxies = json.dumps({port_of(board): f"http://proxy.localhost:{nginx.forwarded}"})
        colab = f"google = {{colab: {{kernel: {{proxyPort: async (port) => ({proxies})[port]}}}}}}"
        page.goto(nginx.page(f"<script>{colab}</script>{board._repr_html_()}", "colab.localhost"))
        walk(page.frame_locator("iframe"), runs)
        assert page.frames[1].url.startswith(f"http://proxy.localhost:{nginx.forwarded}/")
        assert "tensorboardColab=true" in page.frames[1].url


def test_a_forwarded_port_serves_its_user_but_another_sites_frame_changes_nothing(
    page, spawn, runs
):
    with tensorboard("completed") as board:
        nginx = Nginx(spawn, port_of(board))
        url = f"http://localhost:{nginx.forwarded}/"
        page.goto(url)
        walk(page, runs)

        saved_output = board._repr_html_()
        page.goto(nginx.page(saved_output, "notebook.localhost"))
        page.reload()
        assert page.frames[1].evaluate(CHANGE) == 400
        page.goto(nginx.page(saved_output, "elsewhere.localhost"))
        expect(page.frame_locator("iframe").locator("runs-selector")).to_contain_text("lr=2")
        assert page.frames[1].evaluate(CHANGE) == 403


@pytest.mark.parametrize("path_prefix", ["/team/board", ""])
def test_behind_nginx_with_tls_and_a_prefix(path_prefix, page, spawn, runs):
    with tensorboard("completed", token="hunter2", path_prefix=path_prefix) as board:
        nginx = Nginx(spawn, port_of(board), strips_prefix=not path_prefix)
        url = f"https://board.localhost:{nginx.tls}/team/board/"
        page.goto(url)
        expect(page.get_by_role("alert")).to_have_text("")
        page.get_by_label("needs a token").fill("hunter3")
        page.get_by_role("button").click()
        expect(page.get_by_role("alert")).to_have_text("That token is wrong.")
        page.get_by_label("needs a token").fill("hunter2")
        page.get_by_role("button").click()
        walk(page, runs)
        assert page.url.startswith(url)
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
        assert "hunter" not in (nginx.folder / "access.log").read_text()


def test_inline_in_jupyterlab_on_a_jupyterhub(page, runs, tmp_path):
    code = "from tfruns_py import tensorboard\ntensorboard('completed', token=True)"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python"}
    nbformat.write(notebook, "board.ipynb")
    page.set_default_timeout(180_000)
    with jupyterhub(tmp_path / "hub") as hub:
        page.goto(f"{hub}/hub/login?next=/hub/user-redirect/lab/tree/board.ipynb")
        page.get_by_label("Username").fill("ada")
        page.get_by_role("button", name="Sign in").click()
        page.get_by_text("| Idle").wait_for()
        page.locator(".jp-Cell .cm-content").press("Control+Enter")
        frame = page.locator("iframe[title=TensorBoard]")
        assert frame.get_attribute("src").startswith("/user/ada/proxy/")
        walk(frame.content_frame, runs)
        page.goto("about:blank")
