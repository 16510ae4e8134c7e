"""Streams longer than one page of rows, one batch of a fold, and Python's limit on recursion."""

import sqlite3
from contextlib import closing

import pytest

from refold import StorageError
from refold.adapters.store.sqlite.log import SqliteLog
from refold.adapters.world import SystemWorld
from refold.core.events.model import MessageReceived
from refold.core.log.journal import Writer
from refold.core.runtime.journals import Journals
from refold.core.secrets import Secrets
from refold.core.session.state import Session
from support import tampering
from support.given import STARTED

MESSAGES = 1_300


@pytest.fixture
def writer(home):
    with closing(SqliteLog(home)) as log:
        log.create(SystemWorld())
        yield Writer(log, SystemWorld(), Secrets())


def grow(writer):
    journal = Journals(writer, "s1").session
    journal.stage([STARTED, *(MessageReceived(f"message {n}") for n in range(MESSAGES))])
    writer.commit(journal)
    return journal


def test_a_long_stream_is_read_as_it_was_written(writer):
    written = grow(writer)

    read = Journals(writer, "s1").session

    assert (read.state, read.tip) == (written.state, written.tip)
    last, same = read.state.conversation.last, written.state.conversation.last
    assert (last != same, last != same.previous) == (False, True)
    assert f"message {MESSAGES - 1}" in repr(last)
    assert len(read.state.conversation.request().messages) == MESSAGES


@pytest.mark.parametrize("kept", [0, 30, 65, 100])
def test_a_late_row_that_was_cut_short_leaves_nothing_folded(writer, home, kept):
    reader = Journals(writer, "s1").session
    grow(writer)
    with closing(sqlite3.connect(home / "log.db")) as database, database:
        database.execute(
            "UPDATE stored_events SET state=substr(state,1,?) WHERE rowid=1200", [kept]
        )

    with pytest.raises(StorageError, match="#1200 was altered"):
        reader.catch_up()

    assert (reader.state, reader.tip.version) == (Session(), 0)


def test_an_unknown_event_blocks_writing_though_many_follow_it(writer, home):
    stream = grow(writer).stream
    tampering.append(home, stream, "goal.dreamt", {})
    newer = Journals(writer, "s1").session
    newer.unknown = None
    newer.stage([MessageReceived("more")] * 300)
    writer.commit(newer)

    with pytest.raises(StorageError, match=r"goal\.dreamt.*upgrade refold"):
        Journals(writer, "s1").session.stage([MessageReceived("more")])
