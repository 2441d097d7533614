from tfruns_py.board.server import updater


def looks_in_an_idle_hour(monkeypatch, is_watched):
    monkeypatch.setattr(updater.time, "monotonic", lambda: now)
    now, looks = 0, 0
    timing = updater.Polling()
    while (now := now + updater.TICK_SECONDS) < 3600:
        if is_watched:
            timing.note_viewer()
        if timing.is_due():
            timing.note_look(found_news=False)
            looks += 1
    timing.note_look(found_news=True)
    now += updater.TICK_SECONDS
    assert timing.is_due()
    return looks


def test_an_idle_board_slows_down_but_less_so_while_it_is_watched(monkeypatch):
    assert looks_in_an_idle_hour(monkeypatch, is_watched=False) < 45
    assert 3600 / 10 < looks_in_an_idle_hour(monkeypatch, is_watched=True) < 3600 / 7
