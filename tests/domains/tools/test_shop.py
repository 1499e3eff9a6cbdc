import json
import random
import re
import sqlite3
from contextlib import closing

import pytest

import steerworld as sw
from steerworld.checks.binding import bound_episodes
from steerworld.checks.history import world_steps
from steerworld.checks.judge import judge
from steerworld.domains.tools.env.database import customer_ids
from steerworld.domains.tools.env.requests import KINDS

from helpers import Script, erring, run
from shop_faults import planted
from shopping import ACCOUNT, DECLINED, DONE, ORDERS, SHOP, Clerk, answers, reference, task_of
from store import call


def results(task, *actions):
    return [
        json.loads(one.observation) if one.observation[0] == "{" else one.observation
        for one in answers(SHOP, task, *actions)
    ]


@pytest.fixture(scope="module")
def mistakes():
    return run(SHOP, erring(SHOP), SHOP.task_ids("valid")[:70], max_steps=14)


def test_the_splits_share_no_customer_and_the_expert_wins_every_kind_of_task():
    everyone = [one for some in customer_ids().values() for one in some]
    episodes = run(SHOP, SHOP.expert(), SHOP.task_ids("test")[:60])
    assert len(set(everyone)) == len(everyone) == 2600
    assert {episode.outcome for episode in episodes} == {"success"}
    assert {episode.task.kind for episode in episodes} == set(KINDS)
    assert {DONE, DECLINED} <= {episode.steps[-1].action.text for episode in episodes}


def test_reward_needs_the_end_state_and_nothing_else_changed():
    task = task_of("cancel", 6)
    log_in, cancel, _ = reference(task)
    pending = [one["order_id"] for one in results(task, log_in, ORDERS)[1]["orders"] if one["status"] == "pending"]
    buy = call(
        "place_order",
        product_id=results(task, call("search_products", name="mug"))[0]["matches"][0][0]["product_id"],
        quantity=1,
    )
    assert pending and not str(results(task, log_in, cancel, buy)[2]).startswith("Error")
    for actions, reward in (
        ([log_in, ACCOUNT, cancel, cancel, DONE], 1),
        ([log_in, DONE], 0),
        ([log_in, cancel, DECLINED], 0),
        ([log_in, cancel, buy, DONE], 0),
        ([cancel, DONE], 0),
        (["I have cancelled it."], 0),
    ):
        last = answers(SHOP, task, *actions)[-1]
        assert (last.reward, last.outcome) == (reward, "success" if reward else "failure")


def test_a_purchase_lowers_the_balance_unseen_and_a_refund_is_paid_after_two_more_calls():
    log_in, buy, _ = reference(task := task_of("buy"))
    _, before, order, after = results(task, log_in, ACCOUNT, buy, ACCOUNT)
    assert "balance" not in order and after["balance"] == before["balance"] - order["cost"]
    log_in, ask, _ = reference(task := task_of("refund"))
    _, refund, first, _, second, third = results(task, log_in, ask, ACCOUNT, ask, ACCOUNT, ACCOUNT)
    assert first["balance"] == second["balance"] == third["balance"] - refund["amount"]


def test_pages_and_the_join_give_what_sql_gives(shop_spec):
    log_in = reference(task := task_of("cancel", 7))[0]
    pages = [results(task, log_in, ORDERS)[1]]
    while pages[-1]["next"]:
        pages += results(task, log_in, call("list_orders", after=pages[-1]["next"]))[1:]
    [red] = answers(SHOP, task, call("search_products", colour="red"))
    with closing(sqlite3.connect(shop_spec.with_name("spec.tables.db"))) as store:
        own = store.execute(
            "SELECT order_id FROM orders WHERE customer_id = ?", [json.loads(log_in)["arguments"]["customer_id"]]
        )
        units = store.execute("SELECT sum(units) FROM stock NATURAL JOIN products WHERE colour = 'red'").fetchone()[0]
        assert [one["order_id"] for page in pages for one in page["orders"]] == sorted(key for (key,) in own)
    assert len(pages) == 3 and len(red.observation) > 3000
    assert sum(stock["units"] for _, stock in json.loads(red.observation)["matches"]) == units


@pytest.mark.parametrize(
    "action",
    [
        call("get_order", order_id="x'; DROP TABLE orders; --"),
        call("get_order", order_id="\ud800"),
        call("place_order", product_id="P1", quantity=10**30),
        call("clone"),
        call("get_account", self=1),
        '{"name": "get_account", "arguments": [',
    ],
)
def test_a_bad_call_is_answered_with_an_error_and_changes_nothing(action):
    log_in, *rest = reference(task := task_of("cancel"))
    _, refused, *_, last = answers(SHOP, task, log_in, action, *rest)
    assert refused.observation.startswith("Error") and last.reward == 1


def test_a_clone_goes_its_own_way():
    log_in, cancel, _ = reference(task := task_of("cancel"))
    [(session, _)] = SHOP.reset([task], [0])
    SHOP.step([session], [log_in])
    twin = SHOP.clone(session)
    SHOP.step([twin], [cancel])
    assert [one.reward for one in SHOP.step([session, twin], [DONE, DONE])] == [0, 1]


def test_the_general_ledger_flags_no_real_step_and_agrees_with_every_reward(mistakes, shop_spec):
    found = sw.audit(mistakes, spec=shop_spec)
    assert (found["violations"], found["goals"]["agreement"], found["goals"]["idle_success"]) == (0, 1, 0)
    assert {"success", "failure"} <= {episode.outcome for episode in mistakes}
    assert all(found["chances"][check]["tested"] for check in ("pages", "read_after_write", "rules", "new_ids"))


def test_the_simulator_gives_the_real_texts_and_rewards_when_its_world_is_right(mistakes, shop_spec):
    simulator = sw.Simulator(SHOP, Clerk(), spec=shop_spec)
    for episode in mistakes[:25]:
        said = answers(simulator, episode.task, *(step.action.text for step in episode.steps))
        assert [(one.observation, one.reward) for one in said] == [(s.observation, s.reward) for s in episode.steps]


def test_planted_faults_are_caught(shop_spec):
    tasks = [task_of(kind, 7).id for kind in ("cancel", "refund", "swap", "redirect")]
    kinds = set()
    for episode in bound_episodes(run(SHOP, SHOP.expert(), tasks), shop_spec):
        for kind, before, action, text in planted(episode, random.Random(0)):
            ledger = next(one for one, step in world_steps(before) if step is before.steps[-1])
            assert any(one.result == "fail" for one in judge(ledger, action, sw.Prediction(text=text))), (kind, text)
            kinds.add(kind)
    assert {"repeated page", "dropped page", "lost write", "lost delayed effect", "invented record"} <= kinds


def test_only_an_environment_of_tools_has_a_spec_and_none_is_overwritten(shop_spec, tmp_path):
    with pytest.raises(sw.SteerworldError, match="household has no spec"):
        sw.write_env_spec("household", tmp_path / "a.yaml")
    with pytest.raises(sw.SteerworldError, match="overwrite"):
        sw.write_env_spec("shop", shop_spec)
    (tmp_path / "b.tables.db").write_text("mine")
    with pytest.raises(sw.SteerworldError, match="overwrite"):
        sw.write_env_spec("shop", tmp_path / "b.yaml")
    assert [file.name for file in tmp_path.iterdir()] == ["b.tables.db"]


def test_a_stray_cursor_and_an_echo_of_broken_text_are_no_faults(shop_spec):
    task = next(
        one for one in map(SHOP.task, SHOP.task_ids("train")) if not results(one, reference(one)[0], ORDERS)[1]["next"]
    )
    strays = (call("list_orders", after="1234"), call("get_order", order_id="\ufffd").replace("\\ufffd", "\ufffd"))
    episodes = run(SHOP, Script(reference(task)[0], ORDERS, *strays, ORDERS, DONE), [task.id])
    assert sw.audit(episodes, spec=shop_spec)["violations"] == 0 and "\ufffd" in episodes[0].steps[3].observation


def test_the_spec_that_runs_answers_and_rewards_as_the_real_shop_does(tmp_path):
    """Only a new order's carrier and days differ, which nothing foretells."""

    def told(episode):
        return [re.sub(r', "carrier": .*', "", step.observation) for step in episode.steps], episode.outcome

    shop, world = sw.make_env("shop"), sw.load_world(sw.write_env_spec("shop", tmp_path / "a.yaml", runs=True)["spec"])
    ids = shop.task_ids("valid")[:40]
    real = [*run(shop, shop.expert(), ids), *run(shop, erring(shop), ids, max_steps=12)]
    for episode in real:
        actor = Script(*(step.action.text for step in episode.steps))
        [simulated] = run(sw.Simulator(shop, world), actor, [episode.task.id], max_steps=len(episode.steps))
        assert told(simulated) == told(episode)
    assert {"success", "failure"} <= {episode.outcome for episode in real}
