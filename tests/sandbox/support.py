"""Marks and helpers that several of the sandbox's test modules use."""

import pytest

from takeback.type.v1.notice_pb2 import NoticeKind
from takeback_shared.enums import enum_word
from tests.support.sandboxes import FILE_STRATEGIES

on_every_file_strategy = pytest.mark.parametrize("strategy", FILE_STRATEGIES, indirect=True)
with_own_services = pytest.mark.usefixtures("own_services")


def slow_case(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def told(ran):
    """The paths of a successful step's notices, by their kind."""
    assert ran.exit_code == 0, ran.output
    return {enum_word(NoticeKind, notice.kind): notice.paths for notice in ran.notices}


def record_calls(monkeypatch, owner, name):
    """Returns a list that gets the arguments of each call to a function, which still does its work."""
    calls = []
    original = getattr(owner, name)

    def recording(*arguments):
        calls.append(arguments)
        return original(*arguments)

    monkeypatch.setattr(owner, name, recording)
    return calls
