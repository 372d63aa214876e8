"""What release 0.2.0 has stored of a rehearsal keeps its meaning. No data folder is kept, as it fits one server."""

import threading
from pathlib import Path

from takeback_sandbox.entries import FILE, Entry
from takeback_sandbox.rehearsal.copies.base import About, id_of
from takeback_sandbox.rehearsal.copies.log import LogEnd
from takeback_sandbox.rehearsal.replay.again import run_again

STORED = Path(__file__).with_name("stored")


def test_its_recording_still_gets_the_same_answers(twin):
    run_again(twin.url, [STORED / "0.2.0.recording"], threading.Event())
    assert twin.do("SELECT email, user_id, price FROM users JOIN orders o ON user_id = users.id WHERE o.id > 3") == [
        ("eve@example.com", 4, 5)
    ]


def test_its_log_still_follows_on_from_its_base():
    stored = (STORED / "0.2.0.about.json").read_bytes()
    start = LogEnd(About.decode(stored, "It").log_start, id_of(stored))
    assert (
        start.after(Entry(FILE, 0o600, 16, bytes(32))).next_name == "0000000001CC2DE8-8bdc54dd160e8477f8c488b55445ae94"
    )
