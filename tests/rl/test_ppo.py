import shutil
from dataclasses import replace

import pytest
import torch

import steerworld as sw
from steerworld.agent.critic import Critic
from steerworld.agent.policy import Policy
from steerworld.agent.prompts import PolicyConfig
from steerworld.rl.branching import PlayedTree, play_trees
from steerworld.rl.losses import PolicyLoss, advice_apart, critic_backward, policy_backward
from steerworld.rl.ppo import Ppo, policy_loss
from steerworld.rl.trees import Response
from steerworld.training.optimiser import Optimiser

from corridor import Cloning, Corridor, logged, success
from helpers import KITCHEN_WIN, Kitchen, Script, TextWorld, backbones, run, truthful

BRIEF = sw.PpoSettings(iterations=2, tasks=8)


def grown(model, **config):
    policy = Policy(model, PolicyConfig(context=256, max_tokens=3, **config), 0.7)
    env, critic = Cloning(), Critic.new(policy)
    torch.nn.init.constant_(critic.head.weight, 0.05)
    played, _ = play_trees(env, policy, [(env.task("0"), n) for n in range(2)], branches=2, tries=2, max_steps=3)
    return policy, critic, Ppo(env, policy, critic, ["0"], BRIEF)._grow(played)


@pytest.mark.parametrize("config", [{}, {"list_actions": True, "restrict_actions": True}])
def test_the_trainer_sees_the_probabilities_that_were_sampled(model, config):
    """With every advantage at 1 the loss is minus the mean ratio, and with no room to clip any other ratio shows."""
    policy, _, trees = grown(model, **config)
    for advantage in (1.0, -1.0):
        for child in (child for tree in trees for node in tree.states for child in node.children.values()):
            child.advantage = advantage
        loss = policy_backward(policy, [tree.states for tree in trees], PolicyLoss(0, 0))
        assert loss == pytest.approx(-advantage, abs=2e-4)


@backbones("compact")
def test_the_policys_loss_by_token_and_by_action_worked_by_hand(model):
    """Every ratio is 1. The first action has the advantage 2 and is cut to one token, and the second has -1."""
    policy, _, [tree, _] = grown(model)
    action = tree.paths[0][1].step.action
    short = replace(action, tokens=action.tokens[:1], logprobs=action.logprobs[:1])
    assert len(action.tokens) == 3

    def loss(balanced=False, **how):
        rows = [Response(short, 2.0), Response(action, -1.0, balanced)]
        return policy_backward(policy, [[tree.root]], policy_loss(replace(BRIEF, **how)), lambda _: rows)

    assert loss() == pytest.approx(-(2 - 3) / 4, abs=1e-3)
    assert loss(mean_over="actions") == pytest.approx(-(2 - 1) / 2, abs=1e-3)
    assert loss(negative_weight=0.2) == pytest.approx(-(2 - 0.6) / 4, abs=1e-3)
    assert loss(balanced=True, negative_weight=0.2) == pytest.approx(loss())


@backbones("compact")
def test_the_critics_loss_worked_by_hand(model):
    _, critic, trees = grown(model)
    trees[0].root.anchor, total = (0.3, 0.25), 0.25 * (trees[0].root.value - 0.3) ** 2
    states = [node for tree in trees for node in tree.states]
    for number, node in enumerate(states):
        node.returns = [number % 2]
    for node in states:
        errors = [child.value - child.target for child in node.successors]
        total += (node.value - node.target) ** 2 + 2 * sum((e - sum(errors) / len(errors)) ** 2 for e in errors)
    assert any(len(node.successors) > 1 for node in states)
    assert critic_backward(critic, [tree.states for tree in trees], 2.0) == pytest.approx(total / len(states), rel=1e-4)


@backbones("compact")
def test_the_critics_loss_is_the_same_in_sum_with_its_anchors_apart(model):
    _, critic, [tree, _] = grown(model)
    tree.root.anchor = tree.states[0].anchor = (0.3, 0.25)
    joined = critic_backward(critic, [tree.states], 1.0) * len(tree.states)
    _, apart = advice_apart(tree)
    assert len(apart) > len(tree.states)
    assert critic_backward(critic, [apart], 1.0) * len(apart) == pytest.approx(joined, rel=1e-4)


@backbones("compact")
def test_a_refused_step_is_never_pushed_up(model):
    policy, env = Policy(model, PolicyConfig(context=512, max_tokens=3)), Kitchen()
    [won] = run(env, Script("open shelf 1", *(action for action, _ in KITCHEN_WIN)), ["kitchen"])

    def advantages(penalty):
        trainer = Ppo(env, policy, Critic.new(policy), ["kitchen"], replace(BRIEF, refusal_penalty=penalty))
        return [node.advantage for node in trainer._grow([PlayedTree(won, [], [])])[0].paths[0][1:]]

    first, *rest = advantages(0)
    assert advantages(0.5) == [min(first, 0) - 0.5, *rest]


@backbones("compact")
def test_a_restarted_optimiser_steps_as_a_new_one_does(model):
    def step(model, optimiser, seed):
        for weight in model.backbone.parameters():
            weight.grad = torch.randn(weight.shape, generator=torch.Generator().manual_seed(seed))
        optimiser.step()
        return torch.cat([weight.detach().flatten() for weight in model.backbone.parameters()])

    step(model, used := Optimiser(model.backbone, 1e-2), 0)
    twin = model.copy()
    used.restart()
    assert torch.equal(step(model, used, 1), step(twin, Optimiser(twin.backbone, 1e-2), 1))


def test_the_optimisers_restart_once_the_warm_up_ends(start, tmp_path):
    def losses(restart):
        settings = replace(BRIEF, iterations=3, warm_up=1, minibatch=999, restart_optimisers=restart)
        sw.train_agent(Cloning(), tmp_path, settings, init=start, overwrite=True)
        return [row["critic_loss"] for row in logged(tmp_path)]

    # An iteration's one loss is taken before its step, so the restart shows in the last.
    assert [a == b for a, b in zip(losses(False), losses(True), strict=True)] == [True, True, False]


@pytest.mark.parametrize("branches, tasks", [(0, 48), pytest.param(3, 16, marks=pytest.mark.full)])
def test_reward_rises_and_the_critic_learns_the_chance_of_success(start, tmp_path, branches, tasks):
    settings = sw.PpoSettings(
        iterations=16, tasks=tasks, branches=branches, minibatch=32, learning_rate=1e-3, critic_learning_rate=5e-3
    )
    sw.train_agent(Cloning(), tmp_path, settings, init=start)
    assert success(start) < 0.4 and success(tmp_path) > 0.8
    policy = sw.load_agent(tmp_path)
    views = [
        sw.View(
            spec=sw.Spec(task="Get out."),
            opening="A corridor.",
            steps=(sw.Step(action=sw.Action(text=a), observation=o),),
        )
        for a, o in Corridor.SEEN.items()
    ]
    walked, waited, jumped = Critic.beside(policy, tmp_path).values([map(policy.prompt, views)])
    assert min(walked, waited) > max(0.6, jumped + 0.3)


def test_a_run_goes_on_with_its_critic_and_a_replaced_agent_loses_it(start, tmp_path):
    with pytest.warns(UserWarning, match="only the critic"):
        sw.train_agent(Corridor(), tmp_path / "a", replace(BRIEF, critic_warm_up=2), init=start)
    weights = [(folder / "model" / "weights.safetensors").read_bytes() for folder in (start, tmp_path / "a")]
    assert weights[0] == weights[1]
    sw.train_agent(Corridor(), tmp_path / "b", replace(BRIEF, critic_learning_rate=1e-12), init=tmp_path / "a")
    first, second = (Critic.beside(sw.load_agent(start), tmp_path / name).head.weight for name in "ab")
    assert first.abs().min() > 1e-6 and torch.allclose(first, second)
    shutil.copytree(tmp_path / "b", tmp_path / "c")
    (tmp_path / "c" / "critic" / "head.safetensors").write_text("broken")
    with pytest.raises(sw.SteerworldError, match=r"head\.safetensors is missing or damaged"):
        sw.train_agent(Corridor(), tmp_path / "d", BRIEF, init=tmp_path / "c")
    sw.train_agent(Corridor(), tmp_path / "b", sw.GrpoSettings(iterations=1), init=start, overwrite=True)
    assert not (tmp_path / "b" / "critic").exists()


def test_a_step_budget_ends_the_run_and_the_warm_up_has_no_branches(start, tmp_path):
    env, settings = Cloning(), replace(BRIEF, step_budget=200, branches=2, warm_up=2)
    summary = sw.train_agent(env, tmp_path, settings, init=start)
    steps = [line["real_steps"] for line in logged(tmp_path)]
    assert steps[:2] == [24, 24] and min(steps[2:]) > 24
    assert sum(steps[:-1]) < 200 <= sum(steps) == summary["real_steps"] == len(env.taken)


@pytest.mark.filterwarnings("ignore:Every episode had the same")
def test_errored_episodes_are_counted_and_left_out(start, tmp_path):
    class Failing(Cloning):
        def step(self, sessions, actions):
            down = sw.Feedback(observation="", outcome="errored", error="down")
            return [down if a == "wait" else f for a, f in zip(actions, super().step(sessions, actions), strict=True)]

    env = Failing()
    summary = sw.train_agent(env, tmp_path, replace(BRIEF, branches=2, tasks=24), init=start)
    assert summary["errored"] == sum(said[-1] == "wait" for said in env.taken) > 0 and not env.open
    assert all("wait" not in [s.action.text for s in e.steps] for e in sw.read_episodes(tmp_path / "samples.jsonl"))


@pytest.mark.filterwarnings("ignore:Starting from random", "ignore:Every episode had the same")
def test_ppo_trains_inside_a_simulator_with_no_real_step(tmp_path):
    simulator = sw.Simulator(Kitchen(), TextWorld(truthful))
    summary = sw.train_agent(simulator, tmp_path, sw.PpoSettings(iterations=1, tasks=1, branches=1, max_steps=2))
    assert (summary["real_steps"], summary["replayed_steps"]) == (0, 0) and summary["simulated_steps"]["accepted"] >= 3
