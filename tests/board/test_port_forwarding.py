import getpass
import platform
import webbrowser
from urllib.parse import urlsplit

import nbformat
import pytest
from nbclient import NotebookClient

from tfruns_py import tensorboard
from tfruns_py.board.port_forwarding import can_open_browser, public_url, tunnel_command

USER, NODE = getpass.getuser(), platform.node()
HUB = {"JUPYTERHUB_SERVICE_PREFIX": "/user/a/"}


@pytest.mark.parametrize(
    ("variables", "path", "expected"),
    [
        ({}, "/", "http://localhost:7/"),
        ({}, "/proxy/absolute/7/", "/proxy/absolute/7/"),
        (HUB, "/", "/user/a/proxy/7/"),
        ({**HUB, "JUPYTERHUB_PUBLIC_URL": "https://h/user/a/"}, "/", "https://h/user/a/proxy/7/"),
        (HUB, "/team/", "/user/a/proxy/7/team/"),
        (HUB, "/user/a/proxy/absolute/7/", "/user/a/proxy/absolute/7/"),
        ({**HUB, "TENSORBOARD_PROXY_URL": "https://x.example/%PORT%"}, "/", "https://x.example/7/"),
        ({"TENSORBOARD_PROXY_URL": "/boards/%PORT%/"}, "/boards/7/", "/boards/7/"),
        ({**HUB, "VSCODE_PROXY_URI": "https://{{port}}.x.example/"}, "/", "https://7.x.example/"),
    ],
)
def test_a_notebook_goes_through_its_proxy(variables, path, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert public_url(f"http://localhost:7{path}") == expected


def test_over_ssh_the_tunnel_is_printed_and_on_a_hub_a_link_is_the_proxys(monkeypatch, capsys):
    monkeypatch.setenv("SSH_CONNECTION", "192.0.2.1 50000 192.0.2.2 2222")
    monkeypatch.setattr(webbrowser, "open", (opened := []).append)
    with tensorboard("logs/") as board:
        port = urlsplit(board.url).port
        monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/a/")
        assert board.link(limit=1).startswith(f"/user/a/proxy/{port}/view/")
    line = f"ssh -N -L {port}:localhost:{port} -p 2222 {USER}@192.0.2.2\n"
    assert (line in capsys.readouterr().err, opened) == (True, [])


def test_in_vs_codes_terminal_the_editor_forwards_the_port_and_lends_its_browser(monkeypatch):
    monkeypatch.setenv("SSH_CONNECTION", "192.0.2.1 50000 192.0.2.2 22")
    monkeypatch.setenv("TERM_PROGRAM", "vscode")
    assert (tunnel_command(7), can_open_browser()) == (None, True)
    monkeypatch.setenv("SLURM_JOB_ID", "1")  # on a node that the editor is not connected to
    assert (tunnel_command(7)[:3], can_open_browser()) == ("ssh", False)


def test_in_a_slurm_job_the_tunnel_jumps_through_the_login_node(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_SUBMIT_HOST", "login")
    assert tunnel_command(7) == f"ssh -N -L 7:localhost:7 -J {USER}@login {USER}@{NODE}"


def test_a_board_shows_inline_and_running_its_cell_again_replaces_it():
    two_boards = "first = tensorboard('a/')\ntensorboard('b/')"
    sources = [
        "import psutil; from tfruns_py import tensorboard",
        "other = tensorboard('a/')",
        two_boards,
        two_boards,
        "len(psutil.Process().children())",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    NotebookClient(notebook, timeout=120).execute()
    assert '<iframe src="http://localhost:' in notebook.cells[3].outputs[-1].data["text/html"]
    assert notebook.cells[4].outputs[0].data["text/plain"] == "3"
