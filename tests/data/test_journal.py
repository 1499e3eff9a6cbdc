import pytest

import steerworld as sw
from steerworld.data.journal import Journal

import store

EPISODES = store.logs(3)


@pytest.fixture
def stopped(tmp_path):
    """The journal of a collection that stopped after two episodes."""
    with Journal(tmp_path / "out.jsonl", {}, False) as journal:
        assert not list(journal.resume())
        for episode in EPISODES[:2]:
            journal.add(episode)
    return journal.path


def finish(out):
    with Journal(out, {}, False) as journal:
        for episode in EPISODES[len(list(journal.resume())) :]:
            journal.add(episode)
        journal.finish()


@pytest.mark.parametrize("ending", [b"\n\n", b"\r\n \r\n"])
def test_blank_lines_that_an_editor_leaves_are_passed_over(stopped, ending):
    stopped.write_bytes(stopped.read_bytes().replace(b"\n", ending))
    finish(out := stopped.with_suffix(""))
    assert list(sw.read_episodes(out)) == EPISODES and len(out.read_text().splitlines()) == 3


def test_a_damaged_byte_is_named_before_any_more_is_collected(stopped):
    stopped.write_bytes(stopped.read_bytes().replace(b"Hello", b"H\xe9llo"))
    with pytest.raises(sw.SteerworldError, match="line 2 is not UTF-8 text; remove it"):
        finish(stopped.with_suffix(""))
