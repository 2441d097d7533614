from tfruns_py.board.server.updater import TICK_SECONDS, Polling


def looks_in_an_idle_hour(is_watched):
    now, looks = 0, 0
    polling = Polling(clock=lambda: now)
    while (now := now + TICK_SECONDS) < 3600:
        if is_watched:
            polling.note_viewer()
        if polling.is_due():
            polling.note_look(found_news=False)
            looks += 1
    polling.note_look(found_news=True)
    now += TICK_SECONDS
    assert polling.is_due()
    return looks


def test_an_idle_board_slows_down_but_less_so_while_it_is_watched():
    assert looks_in_an_idle_hour(is_watched=False) < 45
    assert 3600 / 10 < looks_in_an_idle_hour(is_watched=True) < 3600 / 7
