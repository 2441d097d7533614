import os
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import pexpect
import psutil
import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from tests.boards import curve, fetch, label, shown, status
from tests.support import (
    TFRUNS,
    board_data,
    free_port,
    is_gone,
    make_run,
    python,
    script,
    tfruns,
    wait_for,
    wait_for_text,
    write_events,
)
from tfruns_py import BoardError, log_metrics, ls_runs, start_run, tensorboard
from tfruns_py.columns import eval_acc

OPENING = """
    import pathlib, psutil, tfruns_py
    tfruns_py.tensorboard("logs/")
    family = psutil.Process().children(recursive=True)
    pathlib.Path("pids").write_text(" ".join(str(child.pid) for child in family))
"""


def nothing_is_left():
    pids = wait_for_text("pids").split()
    return wait_for(lambda: all(map(is_gone, pids)) and not os.listdir(tempfile.gettempdir()))


def test_exactly_the_7_of_300_runs_that_match_are_shown():
    made = [make_run(curves={"loss": [2, n]}, evaluation={"acc": n}) for n in range(300)]
    with tensorboard(ls_runs(eval_acc > 292)) as board:
        assert shown(board) == sorted(map(label, made[293:]))
        assert [curve(board, label(made[n])) for n in (293, 299)] == [[2, 293], [2, 299]]
        server = psutil.Process(board._process.pid)
        family = (server, *server.children())
        [only] = [s.laddr for p in family for s in p.net_connections() if not s.raddr]
        assert only in [(host, urlsplit(board.url).port) for host in ("127.0.0.1", "::1")]
    assert os.listdir(tempfile.gettempdir()) == []


def test_no_match_is_a_message_and_no_server():
    make_run(evaluation={"acc": 0})
    for selection in (ls_runs(eval_acc > 1), []):
        with pytest.raises(BoardError, match="No run matches"):
            tensorboard(selection)
    assert os.listdir(tempfile.gettempdir()) == []


def test_two_boards_in_an_awkward_folder(monkeypatch):
    Path("a,b: c").mkdir()
    monkeypatch.chdir("a,b: c")
    best, latest = (make_run(curves={"loss": [1]}, evaluation={"acc": acc}) for acc in (1, 0))
    files = sorted(Path("tfruns").glob("2*/**/*"))
    with tensorboard() as first:
        with tensorboard(order=eval_acc, limit=1) as second:
            assert (shown(first), shown(second)) == ([label(latest)], [label(best)])
        assert curve(first, label(latest)) == [1]
    assert sorted(Path("tfruns").glob("2*/**/*")) == files


def test_runs_and_log_folders_can_be_mixed_and_may_not_exist_yet():
    run_dir = make_run(curves={"loss": [1]})
    write_events("a/logs", [("loss", 0, 2)])
    with tensorboard([run_dir, "a/logs", Path("b/logs")]) as board, tensorboard("c/d") as lone:
        assert shown(board) == sorted([label(run_dir), "a logs"])
        assert not Path("b").exists()
        write_events("b/logs", [("loss", 0, 3)])
        write_events("c/d/train", [("loss", 0, 4)])
        assert wait_for(lambda: curve(board, "b logs")) == [3]
        assert wait_for(lambda: curve(lone, "train")) == [4]


def test_a_live_curve_grows_also_where_no_link_can_be_made(project, monkeypatch):
    obstacle = "import os\ndef refuse(*_, **__): raise OSError\nos.symlink = refuse"
    script(obstacle, "site/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(project / "site"))
    with start_run() as run:
        log_metrics(loss=0.5)
        with tensorboard(run) as board:
            assert wait_for(lambda: curve(board, label(run))) == [0.5]
            log_metrics(loss=0.25)
            wait_for(lambda: curve(board, label(run)) == [0.5, 0.25])


def test_a_taken_port_gives_way_to_a_free_one(capsys):
    port = free_port()
    with socket.create_server(("127.0.0.1", port)), tensorboard("logs/", port=port) as board:
        assert urlsplit(board.url).port != port
    assert f"Port {port} was taken" in capsys.readouterr().err
    with tensorboard("logs/", port=port) as board:
        assert board.url == f"http://localhost:{port}/"


def test_if_tensorboard_dies_on_start_its_own_error_is_raised(project, monkeypatch):
    script("raise ImportError('no pkg_resources')", "site/tensorboard.py")
    monkeypatch.setenv("PYTHONPATH", str(project / "site"))
    with pytest.raises(BoardError, match="ImportError: no pkg_resources"):
        tensorboard("logs/")
    assert os.listdir(tempfile.gettempdir()) == []


def test_options_pass_through_and_a_path_prefix_is_served():
    run_dir = make_run(curves={"loss": range(50)})
    with write_events(run_dir / "logs", []).open("ab") as file:
        RecordWriter(file).write(Event(summary=text_pb("note", "hello")).SerializeToString())
    args = ["--samples_per_plugin", "scalars=5,text=0", "--window_title=Ours"]
    with tensorboard(path_prefix="team/board/", args=args) as board:
        assert board.url.endswith("/team/board/")
        assert board_data(board.url, "environment")["window_title"] == "Ours"
        assert len(curve(board, *shown(board))) == 5
        assert len(board_data(board.url, "plugin/text/text", run=shown(board)[0], tag="note")) == 1


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--logdir=/"], "--logdir cannot be passed on"),
        (["--nope"], "unrecognized arguments: --nope"),
    ],
)
def test_a_bad_option_is_named(args, message):
    with pytest.raises(BoardError, match=message):
        tensorboard("logs/", args=args)


def test_a_selection_past_the_open_file_limit_is_shown():
    for _ in range(300):
        make_run(curves={"loss": [1]})
    source = """
        import json, resource, urllib.request, tfruns_py
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        url = tfruns_py.tensorboard("completed").url + "data/plugin/scalars/tags"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while len(json.load(direct.open(url))) < 300:
            pass
    """
    assert python(script(source)).returncode == 0


def test_scripts_have_their_type_where_the_system_calls_them_plain_text(monkeypatch):
    script("import mimetypes; mimetypes.add_type('text/plain', '.js')", "site/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with tensorboard("logs/") as board, direct.open(f"{board.url}index.js") as answer:
        assert answer.headers.get_content_type() == "text/javascript"


@pytest.mark.parametrize("words", [["--token", "hunter2"], ["--token=hunter2"]])
def test_a_token_on_the_command_line_is_explained_and_not_repeated(words):
    result = tfruns("serve", *words)
    assert "TFRUNS_TOKEN=... tfruns serve --token" in result.stderr
    assert (result.returncode, "hunter2" in result.stderr) == (2, False)


def test_other_sites_are_refused():
    with tensorboard("logs/") as board:
        port = urlsplit(board.url).port
        assert status(board.url + "data/runs") == 200
        assert status(board.url + "data/runs", {"Host": f"rebound.example:{port}"}) == 403
        assert status(board.url + "data/runs", {"Sec-Fetch-Site": "cross-site"}) == 403
        assert status(board.url, {"Sec-Fetch-Site": "cross-site"}) == 200
        framed = {"Origin": board.url[:-1], "Content-Type": "application/json"}  # so with no cookie
        for route in ("act", "act/"):
            assert status(f"{board.url}data/plugin/runs/{route}", framed, b"{}") == 403


@pytest.mark.parametrize("options", [{"host": "0.0.0.0"}, {"token": True, "path_prefix": "/a"}])
def test_with_a_token_no_route_but_health_answers_without_it(options, capsys):
    make_run(curves={"loss": [1]})
    with tensorboard(**options) as board:
        parts = urlsplit(board.url)
        url = f"http://localhost:{parts.port}{parts.path}"
        assert f"?token={board.token}" in capsys.readouterr().err
        for route in ("", "index.js", "data/runs", "data/plugin/runs/table"):
            assert status(url + route) == status(f"{url}{route}?token=wrong") == 401
            assert status(url + route, {"Authorization": "Bearer wrong"}) == 401
            assert status(url + route, {"Authorization": f"Bearer {board.token}"}) == 200
        assert status(f"{url}health") == 200
        assert b"is wrong" in fetch(f"{url}?token=wrong")[1]
        assert b"is wrong" not in fetch(url)[1]
        assert status(url, data=b"token=" + b"x" * 20_000) == 401


def test_behind_a_proxy_the_token_can_be_off_but_another_sites_name_is_still_refused():
    with tensorboard("logs/", token=False) as board:
        port = urlsplit(board.url).port
        assert status(board.url, {"Host": "board.example"}) == 200
        assert status(board.url, {"Host": f"rebound.example:{port}"}) == 403


def test_serve_follows_the_store_keeps_its_token_quiet_and_stops_on_sigterm(spawn, monkeypatch):
    monkeypatch.setenv("TFRUNS_TOKEN", "hunter2")
    server = spawn(*TFRUNS, "serve", "--token", "--port", 0, stderr=subprocess.PIPE, text=True)
    said = "".join(iter(server.stderr.readline, "tfruns: Press Ctrl-C to stop.\n"))
    url, run = said.split()[-1], make_run(curves={"loss": [1]})
    assert "hunter2" not in said
    header = {"Authorization": "Bearer hunter2"}
    wait_for(lambda: label(run).encode() in fetch(f"{url}data/runs", header)[1])
    assert "is taken" in tfruns("serve", "--port", urlsplit(url).port).stderr
    server.terminate()
    assert (server.wait(), os.listdir(tempfile.gettempdir())) == (0, [])


def test_a_browser_is_opened(project, monkeypatch):
    Path(script('#!/bin/sh\nprintf "$1" > opened', "browser")).chmod(0o755)
    monkeypatch.setenv("BROWSER", str(project / "browser"))
    source = """
        import os, tfruns_py
        print(tfruns_py.tensorboard("logs/").url)
        while not os.path.exists("opened"):
            pass
    """
    result = python(script(source))
    assert wait_for_text("opened") == result.stdout.strip()


def test_without_a_terminal_the_board_stops_with_the_script():
    assert python(script(OPENING)).returncode == 0
    assert nothing_is_left()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_owner_leaves_nothing_behind(spawn, number):
    owner = spawn(sys.executable, script(OPENING + "    __import__('time').sleep(100)"))
    wait_for_text("pids")
    os.killpg(owner.pid, number)
    assert nothing_is_left()


def test_in_a_terminal_the_board_serves_until_ctrl_c():
    session = pexpect.spawn(sys.executable, [script(OPENING)], encoding="utf-8", timeout=120)
    session.expect(r"Still serving (\S+)\. Press Ctrl-C")
    assert board_data(session.match[1], "runs") == []
    session.sendintr()
    session.expect(pexpect.EOF)
    assert "Traceback" not in session.before
    assert nothing_is_left()


def test_a_board_opened_by_a_run_stops_with_the_run_even_in_a_terminal():
    session = pexpect.spawn(TFRUNS[0], [*TFRUNS[1:], "train", script(OPENING)], timeout=120)
    session.expect(pexpect.EOF)
    assert b"completed" in session.before
    assert nothing_is_left()
