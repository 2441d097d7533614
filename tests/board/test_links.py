import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from hypothesis import given, strategies as st

from tests.boards import curve, fetch, hparams_rows, label, shown, status
from tests.support import board_data, free_port, make_run, script, wait_for
from tfruns_py import BoardError, ls_runs, tensorboard
from tfruns_py.board.links import Link
from tfruns_py.columns import eval_acc, loss


def at(url):
    return SimpleNamespace(url=url)


def endings(url):
    return sorted(name.split()[0] for name in shown(at(url)))


words = st.text().map(str.strip)


@given(st.builds(Link, where=words, columns=words, runs=st.tuples(st.text(min_size=1))))
def test_a_link_comes_back_whole_from_its_path(link):
    assert Link.from_code(link.path().split("/")[1]) == link


def test_a_link_shows_what_ls_runs_finds_also_after_a_restart():
    for n in range(8):
        flags = {"model": "a/b's" if n % 2 else "c", "seed": n // 2}
        make_run(flags, {"loss": [9, n % 3, n]}, {"acc": n / 8})
    cases = [
        ([eval_acc > 0.5], {}),
        (['model == "a/b\'s"'], {"latest_n": 4}),
        ([], {"order": eval_acc, "limit": 1, "per": "model"}),
        ([], {"limit": 3, "decreasing": False}),
        ([loss.argmin() == 1], {"order": (loss.at(1) - eval_acc).asc(), "limit": 2}),
        ([], {"order": "gap", "limit": 2, "columns": "gap = eval_acc - loss"}),
    ]
    with tensorboard(port=free_port(), path_prefix="/data/x") as board:
        links = [board.link(*where, **options) for where, options in cases]
        fixed, means = board.link(ls_runs()[2:4]), board.link(average_over="seed")
        assert endings(board.link()) == endings(board.url)
    with tensorboard(limit=1, port=urlsplit(board.url).port, path_prefix="/data/x"):
        with ThreadPoolExecutor(len(links)) as viewers:
            found = list(viewers.map(endings, links))
        assert found == [sorted(i[-4:] for i in ls_runs(*w, **o).id) for w, o in cases]
        assert endings(fixed) == sorted(i[-4:] for i in ls_runs().id[2:4])
        assert curve(at(means), "mean model=c")[-1] == 3


def test_twenty_viewers_keep_their_own_and_runs_are_let_go_after_them(project, monkeypatch):
    impatient = """
        import sys
        if "tfruns_py.board" in sys.orig_argv:
            from tfruns_py.board.server import updater
            updater.LINGER_SECONDS = 4
    """
    script(impatient, "site/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(project / "site"), prepend=":")
    made = [make_run({"n": n}, {"loss": [n]}) for n in range(22)]

    def look(n):
        page = at(links[n])
        names = [label(made[n + more], f"n={n + more}") for more in (0, 1)]
        assert shown(page) == sorted(hparams_rows(page)) == sorted(names)
        assert [curve(page, name) for name in names] == [[n], [n + 1]]

    def loaded():
        """By their names alone, since the server may remove a link before it could be read."""
        return {link.name for link in (board._scratch / "logdir").iterdir()}

    with tensorboard() as board, ThreadPoolExecutor(20) as viewers:
        links = [board.link(f"n in [{n}, {n + 1}]") for n in range(20)]
        list(viewers.map(look, range(20)))
        assert shown(board) == [label(made[21])]
        in_sight = {label(made[n]) for n in (0, 1, 21)}
        wait_for(lambda: shown(at(links[0])) and loaded() == in_sight)
        look(7)


def test_what_a_link_cannot_show_is_named(project):
    run = make_run(curves={"loss": [1]})
    other = make_run(runs_dir="other")
    with tensorboard(token=True) as board:
        for runs in ("logs/", other):
            with pytest.raises(BoardError, match="only runs in"):
                board.link(runs)
        with pytest.raises(BoardError, match="too long for a link"):
            board.link(eval_acc.isin([n**0.5 for n in range(2000)]))

        link, header = board.link(run), {"Authorization": f"Bearer {board.token}"}
        assert status(link) == status(f"{link}data/runs") == 401
        assert status(link, {"Sec-Fetch-Site": "cross-site", **header}) == 200
        assert status(f"{link}data/runs", {"Sec-Fetch-Site": "cross-site", **header}) == 403
        assert b"link is damaged" in fetch(link[:-5], header)[1]
        assert b"Write ==" in fetch(board.url + Link(where="a = 1").path(), header)[1]
        folder = Link(runs=("../other", str(other), "."))
        assert fetch(f"{board.url}{folder.path()}data/runs", header) == (200, b"[]")


def test_a_fixed_link_stays_and_a_live_one_follows_with_legends_that_tell_runs_apart():
    with tensorboard(limit=9) as board:
        live = at(board.link(limit=5))
        assert board_data(live.url, "plugin/runs/state")["runs"] == 0
        first = make_run({"lr": 1}, {"loss": [1]})
        wait_for(lambda: shown(live) == [label(first)])
        fixed = at(board.link(first))
        second = make_run({"lr": 2}, {"loss": [2]}, name="wide")
        wait_for(lambda: shown(live) == sorted([label(first, "lr=1"), label(second, "wide lr=2")]))
        assert shown(fixed) == [label(first)]
        shutil.rmtree(first)
        wait_for(lambda: shown(fixed) == [])
