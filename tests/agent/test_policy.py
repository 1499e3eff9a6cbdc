from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import steerworld as sw
from steerworld.agent.grpo import action_logprobs, make_rows
from steerworld.agent.policy import Policy, PolicyConfig

from helpers import run

HOUSEHOLD = sw.make_env("household")


def with_rewards(episodes):
    """Makes the first of the group a win, so that every episode has an advantage."""
    first, *rest = episodes
    return [replace(first, steps=(*first.steps[:-1], replace(first.steps[-1], reward=1.0))), *rest]


@pytest.mark.parametrize("spare", [4000, 40])
def test_sampler_and_trainer_agree_and_observations_carry_no_loss(model, spare):
    task = HOUSEHOLD.task("train/0")
    probe = Policy(model, PolicyConfig(context=4096, max_tokens=6))
    header = len(probe._render(task.spec, task.opening, (), ask=True)[0].tokens)
    policy = Policy(model, PolicyConfig(context=header + spare, max_tokens=6), temperature=0.8)
    group = with_rewards(run(HOUSEHOLD, policy, ["train/0"] * 3, max_steps=10))
    rows = make_rows(policy, group, sw.GrpoSettings())
    assert (len(rows) == 3) == (spare == 4000)
    actions = [step.action for episode in group for step in episode.steps]
    assert [t for row in rows for t in row.example.targets] == [t for action in actions for t in action.tokens]
    # Random ids seldom survive a round trip through text, so this would fail if the trainer tokenised again.
    assert any(model.tokenizer.encode(action.text) != action.tokens[: len(action.tokens)] for action in actions)
    sampled = torch.tensor([logprob for action in actions for logprob in action.logprobs])
    assert_close(action_logprobs(model.backbone, rows, 0.8), sampled, atol=5e-4, rtol=1e-4)


def test_an_episode_does_not_depend_on_its_batch(model):
    policy, ids = (
        Policy(model, PolicyConfig(context=2048, max_tokens=4), temperature=1),
        HOUSEHOLD.task_ids("train")[:5],
    )
    texts = [
        [[step.action.text for step in e.steps] for e in run(HOUSEHOLD, policy, ids, max_steps=3, batch=batch)]
        for batch in (1, 2, 5)
    ]
    assert texts[0] == texts[1] == texts[2]


def test_a_history_past_the_context_limit_keeps_the_task_and_the_latest_turns(model):
    steps = [sw.Step(action=sw.Action(text=f"act {n}!"), observation=f"saw {n}!") for n in range(100)]
    spec = sw.Spec(task="THE TASK", state="SECRET", directives=(sw.Directive(kind="SECRET"),))
    policy = Policy(model, PolicyConfig(context=160, max_tokens=16))
    prompt = policy._render(spec, "THE OPENING", steps, ask=True)[-1].tokens
    text = model.tokenizer.decode(prompt)
    assert len(prompt) <= 160 - 16
    assert text.startswith("THE TASKTHE OPENING") and text.endswith("act 98!saw 98!act 99!saw 99!")
    assert "act 0!" not in text and "SECRET" not in text
