"""Inference copes with logs like an explorer's, in which odd calls are common and many change nothing."""

import json
import random

import steerworld as sw
from steerworld.core.calls import call_text


def conversation(number, pairs, state=None, tools=()):
    steps = tuple(
        sw.Step(action=sw.Action(text=call_text(*call)), observation=json.dumps(seen)) for call, seen in pairs
    )
    task = sw.Task(id=str(number), spec=sw.Spec(state=state, tools=tools), domain="tools")
    return sw.Episode(task=task, steps=steps, outcome="truncated")


def last_answer(episodes, folder, *calls, tables=()):
    sw.infer_spec(episodes, folder / "spec.yaml", tables=tables, overwrite=True)
    simulator = sw.Simulator(sw.make_env(episodes[:1]), sw.load_world(folder / "spec.yaml"))
    *_, last = sw.play(simulator, [call_text(*call) for call in calls])
    return json.loads(last.observation), last.review.author


def test_a_field_that_is_set_by_an_argument_that_is_seldom_given_is_learned(tmp_path):
    start, episodes = {"profile": {"city": "Oslo", "street": "Elm Row", "pin": "x"}}, []
    for number in range(6):
        profile, pairs = dict(start["profile"]), []
        for at in range(8):
            args = {"city": f"Town {number}"} if at == 5 and number < 3 else {"street": f"Lane {number}{at}"}
            profile |= args
            shown = {key: profile[key] for key in ("city", "street")}
            pairs += [(("update_profile", args), shown), (("peek", {}), shown)]
        episodes.append(conversation(number, pairs, start, (sw.Tool(name="peek", read_only=True),)))
    found = last_answer(episodes, tmp_path, ("update_profile", {"city": "Bern"}), ("peek", {}))
    assert found == ({"city": "Bern", "street": "Elm Row"}, "rule")


def test_a_log_in_that_never_fails_is_remembered(tmp_path):
    users = [{"user_id": f"U{100 + n}", "plan": f"plan {n}", "seats": n} for n in range(12)]
    (tmp_path / "users.json").write_text(json.dumps(users))
    episodes = [
        conversation(n, [(("sign_in", {"user_id": user["user_id"]}), {"ok": True}), (("get_me", {}), user)])
        for n, user in enumerate(users[:10])
    ]
    calls = ("sign_in", {"user_id": "U111"}), ("get_me", {})
    assert last_answer(episodes, tmp_path, *calls, tables=tmp_path / "users.json")[0] == users[11]


def graph(number):
    """Nodes, and links that go when an end does. One conversation gets two nodes of one name, and one a link twice."""
    rng, nodes, links, pairs = random.Random(number), [], [], []

    def show():
        pairs.append((("read_graph", {}), json.loads(json.dumps({"nodes": nodes, "links": links}))))

    names = [f"n{rng.getrandbits(20):x}" for _ in range(4)]
    nodes += [{"name": name, "tint": f"tint {rng.getrandbits(9)}"} for name in (*names, *names[: number == 0])]
    pairs.append((("create_nodes", {"nodes": list(nodes)}), list(nodes)))
    links += [{"source": names[a], "target": names[b]} for a, b in ((0, 1), (0, 2), (1, 2), (3, 2))]
    links += links[: number == 1]
    pairs.append((("create_links", {"links": list(links)}), list(links)))
    show()
    for gone in ("nobody", "nothing", "none", rng.choice(names), "no one"):
        nodes[:], links[:] = [n for n in nodes if n["name"] != gone], [k for k in links if gone not in k.values()]
        pairs.append((("delete_nodes", {"nodeNames": [gone + str(number) * (gone not in names)]}), "Deleted."))
        show()
    return conversation(number, pairs)


def test_a_deletion_takes_the_links_of_its_record_though_most_miss_and_one_key_is_repeated(tmp_path):
    nodes = [{"name": name, "tint": "tint 1"} for name in ("ann", "bob", "cyd")]
    links = [{"source": a, "target": b} for a, b in (("ann", "bob"), ("bob", "cyd"), ("ann", "cyd"))]
    calls = ("create_nodes", {"nodes": nodes}), ("create_links", {"links": links})
    calls += ("delete_nodes", {"nodeNames": ["bob"]}), ("read_graph", {})
    found = last_answer([graph(number) for number in range(16)], tmp_path, *calls)
    assert found == ({"nodes": [nodes[0], nodes[2]], "links": links[2:]}, "rule")
