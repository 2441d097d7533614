"""What another user of the machine gets from a board. To be that user, these tests need root."""

import contextlib
import http.client
import json
import os
import pwd
import re
import socket
import sys
from urllib.parse import urlsplit

import pytest

from tests.boards import status
from tests.support import make_run, python
from tfruns_py import run_info, tensorboard
from tfruns_py.board.connections import user_at

NOBODY = pwd.getpwnam("nobody").pw_uid
needs_root = pytest.mark.skipif(
    os.geteuid() != 0 and not os.environ.get("CI"), reason="Only root can become another user."
)
CLIENT = f"""
import encodings.idna, http.client, json, os, sys
from urllib.parse import urlsplit
os.setuid({NOBODY})
for url, headers, body in json.loads(sys.argv[1]):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("POST" if body else "GET", "/" + url.split("/", 3)[3], body, headers)
    print(connection.getresponse().status)
"""


def as_nobody(*urls, headers=None, body=None):
    """The status of each answer."""
    result = python("-c", CLIENT, json.dumps([[url, headers or {}, body] for url in urls]))
    assert result.returncode == 0, result.stderr
    return list(map(int, result.stdout.split()))


def frame_of(board):
    return re.search('src="(.*?)"', board._repr_html_())[1]


@needs_root
@pytest.mark.parametrize("host", ["localhost", "::1"])
def test_a_default_board_answers_its_owner_and_no_other_user(host):
    run = make_run(curves={"loss": [1]})
    with tensorboard(host=host) as board:
        routes = ["", "index.js", "data/runs", f"data/plugin/runs/output?runs={run.name}"]
        urls = [*(board.url + route for route in routes), board.link(run), frame_of(board)]
        assert as_nobody(*urls) == [403] * len(urls)
        assert list(map(status, urls)) == [200] * len(urls)
        assert (board.token, urlsplit(board.url).query) == (None, "")

        act, headers = f"{board.url}data/plugin/runs/act", {"Content-Type": "application/json"}
        body = json.dumps({"action": "tag", "runs": run.name, "add": "seen"})
        assert (as_nobody(act, headers=headers, body=body), run_info(run).tags) == ([403], [])
        assert (status(act, headers, body.encode()), run_info(run).tags) == (200, ["seen"])


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_INET6])
def test_a_connection_that_its_user_has_closed_is_no_ones(family):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(family) as client:
        host = "127.0.0.1" if family == socket.AF_INET else "::ffff:127.0.0.1"  # as Java connects
        client.connect((host, server.getsockname()[1]))
        with server.accept()[0] as connection:
            assert user_at(connection) == os.geteuid()
            client.close()
            assert user_at(connection) is None


@needs_root
def test_a_token_lets_another_user_in_and_is_in_no_notebook_or_command_line(monkeypatch):
    monkeypatch.setattr("webbrowser.open", (opened := []).append)
    token = "gehéimà"
    with tensorboard("logs/", token=token, open_browser=True) as board:
        assert as_nobody(board.url, headers={"Authorization": f"Bearer {token}"}) == [200]
        assert status(board.url, {"Authorization": f"bearer {token}".encode()}) == 200
        assert status(board.url, {"Authorization": "Bearer gehéimé".encode()}) == 401

        assert "geh" not in opened[0] + board._repr_html_() + repr(board)
        for url in (opened[0], frame_of(board)):
            assert as_nobody(url) == [401]
            assert [first_status(url), first_status(url)] == [303, 401]
        assert first_status(f"{board.url}?invitation=a-b") == 401


def first_status(url):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", f"/?{urlsplit(url).query}")
    with contextlib.closing(connection):
        return connection.getresponse().status


def test_where_the_kernel_does_not_say_the_url_has_a_token(monkeypatch, capsys):
    monkeypatch.setattr("platform.release", lambda: "6.6.87.2-microsoft-standard-WSL2")
    monkeypatch.setattr(sys, "argv", ["ipykernel_launcher.py"])
    with tensorboard("logs/") as board:
        address, _, token = board.url.partition("?token=")
        assert (token, first_status(board.url), status(address)) == (board.token, 303, 401)
        saved = capsys.readouterr().err + repr(board) + board._repr_html_() + board.link(limit=1)
        assert address in saved
        assert token not in saved
