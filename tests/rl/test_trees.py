"""The maths of PPO on trees and of the gate, against values worked by hand."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import steerworld as sw
from steerworld.rl.gate import Evidence, Gate, Pair, bin_of, margin_cuts, score_pair
from steerworld.rl.losses import advice_apart, minibatches, real_and_advised, sibling_loss
from steerworld.rl.trees import Tree, whiten
from steerworld.rl.wm_ppo import advice

SHARE = st.floats(0, 1)


def episode(actions, reward, outcome="failure"):
    steps = [sw.Step(action=sw.Action(text=action), observation="") for action in actions[:-1]]
    last = sw.Step(action=sw.Action(text=actions[-1]), observation="", reward=reward)
    return sw.Episode(task=sw.Task(id="", spec=sw.Spec()), steps=(*steps, last), outcome=outcome)


def named(tree):
    return {"".join(step.action.text for step in node.view.steps): node for path in tree.paths for node in path}


@given(st.lists(SHARE, min_size=1, max_size=12), SHARE, st.floats(0.5, 1), SHARE)
def test_tree_gae_on_one_chain_is_ordinary_gae(values, reward, discount, lam):
    tree = Tree([episode("a" * len(values), reward)], discount)
    for node, value in zip(tree.paths[0], values, strict=False):
        node.value = value
    tree.estimate_advantages(discount, lam)
    surprises = [discount * later - now for now, later in zip(values, [*values[1:], reward], strict=True)]
    wanted = [sum((discount * lam) ** k * one for k, one in enumerate(surprises[t:])) for t in range(len(values))]
    assert [node.advantage for node in tree.paths[0][1:]] == pytest.approx(wanted, abs=1e-9)


def test_a_tree_worked_by_hand():
    tree = Tree([episode("abc", 1), episode("ad", 0), episode("abc", 1), episode("e", 1, "rejected")])
    nodes = named(tree)
    assert {name: node.target for name, node in nodes.items()} == pytest.approx(
        {"": 0.5, "a": 2 / 3, "ab": 1, "abc": 1, "ad": 0, "e": 0}
    )
    nodes[""].value, nodes["a"].value, nodes["ab"].value = 0.4, 0.5, 0.8
    tree.estimate_advantages(1.0, 0.95)
    ab = 0.8 - 0.5 + 0.95 * 0.2
    wanted = {"abc": 0.2, "ab": ab, "ad": -0.5, "a": 0.5 - 0.4 + 0.95 * (ab - 0.5) / 2, "e": -0.4}
    assert {name: nodes[name].advantage for name in wanted} == pytest.approx(wanted)
    whiten([tree])
    raw = torch.tensor(list(wanted.values()))
    assert [nodes[name].advantage for name in wanted] == pytest.approx(
        (raw - raw.mean()) / raw.std(correction=0), abs=1e-5
    )


def test_the_sibling_loss_fits_differences_and_ignores_a_shared_error():
    values, targets = torch.tensor([0.9, 0.5, 0.3, 0.7, 0.2]), torch.tensor([1.0, 0.0, 0.0, 0.4, 1.0])
    assert sibling_loss(values, targets, torch.tensor([0, 0, 1, 1, 2])).tolist() == pytest.approx(
        [0.09, 0.09, 0, 0, 0], abs=1e-6
    )


def test_the_sibling_loss_can_count_the_children_that_end_the_episode():
    """The first family's errors are 0.6 and 0.3, and its ending's is 0. Their mean is 0.3."""
    values, targets, families = torch.tensor([0.9, 0.5, 0.4]), torch.tensor([0.3, 0.2, 0.0]), torch.tensor([0, 0, 1])
    losses = sibling_loss(values, targets, families, torch.tensor([1.0, 0.0]))
    assert losses[:2].sum().item() == pytest.approx(0.3**2 + 0 + 0.3**2) and losses[2].item() == pytest.approx(0)


def test_advice_can_stand_in_rows_of_its_own():
    tree = Tree([episode("ab", 1)])
    rows = advice([(sw.Action(text=text), value) for text, value in zip("axy", (1, 0, 0), strict=True)], 1.0)
    tree.root.advice, tree.root.anchor = list(rows), (0.7, 0.5)
    for_policy, for_critic = advice_apart(tree)
    assert [[row.action.text for row in real_and_advised(node)] for node in for_policy] == [*map(list, "baaxy")]
    assert [row for node in for_policy for row in node.advice] == rows
    assert [(len(node.returns), node.anchor) for node in for_critic] == [(1, (0, 0)), (1, (0, 0)), (0, (0.7, 0.5))]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(1, 20), st.booleans())
def test_an_epoch_has_each_state_once(lengths, size, mix):
    trees = [Tree([episode("a" * length, 0), episode("b" * length, 0)]) for length in lengths]
    batches = [
        [n for tree in batch for n in tree]
        for batch in minibatches([t.states for t in trees], size, random.Random(0), mix=mix)
    ]
    assert sorted(id(n) for batch in batches for n in batch) == sorted(id(n) for tree in trees for n in tree.states)
    assert max(map(len, batches)) - min(map(len, batches)) <= 1 and max(map(len, batches)) <= 1.5 * size


@pytest.mark.parametrize(
    "counts, gains, weights",
    [
        ([101, 56, 45], [-0.0297, -0.0714, 0.0667], [0, 0, 0.706]),
        ([158, 163, 105], [0.0063, 0.0613, 0.0571], [0.101, 0.985, 0.828]),
        ([19, 20, 0], [1, 1, 0], [0, 1, 0]),
    ],
)
def test_the_gate_gives_the_papers_weights_from_the_next_iteration_on(counts, gains, weights):
    gate = Gate(4, 0)
    pairs = [
        Pair(number, gain) for number, (count, gain) in enumerate(zip(counts, gains, strict=True)) for _ in range(count)
    ]
    assert [one.weight for one in gate.advance(pairs)] == [0, 0, 0]
    for _ in range(4):
        assert [one.weight for one in gate.advance([])] == pytest.approx(weights, abs=0.002)
    assert gate.advance([]) == [Evidence(0, 0)] * 3


@pytest.mark.parametrize("pairs, seen", [(0, 16), (16, 16), (17, 20), (30, 32), (999, 36)])
def test_the_window_reaches_back_for_enough_pairs(pairs, seen):
    gate = Gate(4, pairs)
    last = [gate.advance([Pair(2, 1.0)] * 4) for _ in range(10)][-1][2]
    assert last.pairs == seen and (last.weight > 0) == (seen >= 20)


def test_margins_are_cut_at_the_papers_quantiles_and_a_cut_belongs_to_the_lower_bin():
    cuts = margin_cuts([0.7, 0.1, 0.3, 0.2, 0.5, 0.4, 0.6, 0.8])
    assert cuts == [0.4, 0.6]
    assert [bin_of(margin, cuts) for margin in (0, 0.4, 0.41, 0.6, 0.61)] == [0, 0, 1, 1, 2]
    gaps = [(0.5, 1), (-0.5, 1), (-0.7, -1), (0.0, 1), (0.1, 0)]
    assert [score_pair(*gap, cuts) for gap in gaps] == [(1, 1), (1, -1), (2, 1), (0, 0), (0, 0)]


def test_advice_worked_by_hand():
    a, b, c = (sw.Action(text=text) for text in "abc")
    assert advice([(a, 0.2), (b, 0.9), (a, 0.2), (c, 0.1)], 0.8) == [
        (action, pytest.approx(advantage), False) for action, advantage in [(a, -0.2), (b, 0.6), (a, -0.2), (c, -0.2)]
    ]
    assert advice([(a, 0.2), (b, 0.9)], 0) == advice([(a, 0.5), (b, 0.5)], 1) == []


def test_values_within_the_tie_are_all_best():
    scored = [(sw.Action(text=text), value) for text, value in zip("abcd", (0.5, 0.48, 0.3, 0.1), strict=True)]
    assert [row.advantage for row in advice(scored, 1.0, tie=0.05)] == [0.5, 0.5, -0.5, -0.5]
    assert advice(scored[:2], 1.0, tie=0.05) == []
