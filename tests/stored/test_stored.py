"""Files that a release wrote must open in every later one. They are never written again."""

import shutil
from pathlib import Path

import pytest

import steerworld as sw
from steerworld.models.remote.cache import ReplyCache

from helpers import KITCHEN_WIN, Kitchen, run

FIRST = Path(__file__).parent / "1"


def transcript(episode):
    return [(step.action.text, step.observation) for step in episode.steps]


def test_episodes_open_whole():
    real, simulated = sw.read_episodes(FIRST / "episodes.jsonl")
    assert transcript(real) == transcript(simulated) == KITCHEN_WIN
    assert real.task == Kitchen().task("kitchen") and (real.reward, real.simulated) == (1, False)
    last = simulated.steps[-1]
    assert simulated.simulated and last.review.status == "accepted"
    assert len(last.action.tokens) == len(last.action.logprobs) > 0


@pytest.mark.parametrize("stem", ["1/", "1/qwen3-", "2/"])
def test_the_agent_still_wins_in_the_world(stem, monkeypatch):
    """In version 2 the world is a whole chat model, and the agent an adapter that names it by a relative path."""
    monkeypatch.chdir(FIRST.parent)
    simulator = sw.Simulator(Kitchen(), sw.load_world(f"{stem}world"))
    [episode] = run(simulator, sw.load_agent(f"{stem}agent"), ["kitchen"])
    assert (transcript(episode), episode.outcome) == (KITCHEN_WIN, "success")


def test_an_endpoints_cache_opens(tmp_path):
    cache = ReplyCache(shutil.copy(FIRST.parent / "2" / "replies.sqlite", tmp_path))
    assert cache.get("digest")["message"]["content"] == "look"
