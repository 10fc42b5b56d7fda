"""What the commands that look after the store say of their progress."""

from types import SimpleNamespace

from chidorictl.commands.admin import store


def test_a_count_that_was_shown_unfinished_is_shown_finished(monkeypatch):
    clock, said = SimpleNamespace(monotonic=lambda: 0), []
    monkeypatch.setattr(store, "time", clock)
    monkeypatch.setattr(store, "say", said.append)
    progress = store._Progress()

    clock.monotonic = lambda: 5
    for done in (0, 1, 2, 3, 3):
        progress("runs checked", done, 3)
    progress("rows copied", 9, 9)

    assert said == ["0 of 3 runs checked", "3 of 3 runs checked"]
