"""The reward compares a conversation's end state with that of the task's reference calls."""

import pytest
from running import BANK, USER, Saying, pay, play, task, write

from steerworld.core.answers import says

from store import call

MORE = BANK.replace("records:", "records:\n  notes: {key: id, starts: empty}\n  desks: {key: id, starts: empty}")
MORE += f"""
  note:
    kind: write
    effects: [{{create: notes, key: tables.notes.top + 1, to: {{id: key, desk_id: args.desk, text: args.text}}}}]
    result: new_notes
  erase: {{kind: write, select: {{note: {{table: notes, key: args.id}}}},
    effects: [{{record: note, delete: true}}], text: ok}}
  pin: {{kind: write, {USER}, effects: [{{record: user, set: note_id, to: args.id}}], text: ok}}
  mail: {{kind: write, {USER}, opaque: [text], text: sent}}
  fine: {{kind: write, {USER}, effects: [{{record: user, set: balance, to: guess(old)}}], text: fined}}
  later: {{kind: write, {USER}, effects: [{{record: user, set: city, to: args.city, after: 3}}], text: ok}}
  log_in: {{effects: [{{record: session, set: who, to: args.name}}], text: ok}}
"""
A1, A2, A7 = (call("cancel", id=key) for key in ("A1", "A2", "A7"))
BUY, OTHER = call("buy", name="bo", total=3), call("buy", name="cy", total=4)


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    return write(tmp_path_factory.mktemp("end"), MORE)


def wins(spec, reference, actions, world=None, answers=(), message="Done."):
    last = play(spec, *actions, message, world=world, task=task(*reference, answers=answers))[-1]
    assert last.outcome in ("success", "failure"), last
    return last.outcome == "success"


def note(text, desk=9):
    return call("note", text=text, desk=desk)


def of(tool, **arguments):
    return call(tool, name="ann", **arguments)


@pytest.mark.parametrize(
    ("reference", "actions"),
    [
        ([A1, A2], [A1]),
        ([A2, pay("bo", 99), pay("dee", 1)], []),
        ([A1], [of("user"), of("log_in"), A2, pay("bo", 99), pay("dee", 1), A1, A1]),
        ([A1, A7, pay("ann", 5)], [pay("ann", 5.0), A7, A1]),
        ([pay("ann", 0.3)], [pay("ann", 0.1), pay("ann", 0.2)]),
        ([A1], [pay("ann", 5), A1, pay("ann", -5)]),
        ([BUY, OTHER], [of("user"), OTHER, BUY]),
        ([note("a")], [note("oops"), call("erase", id=1), note("a")]),
        ([note("a", 1), note("b", 2)], [note("b", 2), note("a", 1)]),
        ([note("a"), note("b"), of("pin", id=1)], [note("b"), note("a"), of("pin", id=2)]),
        ([of("mail", text="x"), A1], [A1, of("mail", text="x")]),
        ([of("fine", n=1)], [of("fine", n=1), of("user")]),
        ([of("later", city="Bern")], [of("later", city="Bern"), *[of("user")] * 4]),
    ],
)
def test_an_equivalent_solution_wins(spec, reference, actions):
    assert wins(spec, reference, actions)


@pytest.mark.parametrize(
    ("reference", "actions"),
    [
        ([A1], []),
        ([A1], [A7]),
        ([A1], [A1, A7]),
        ([pay("ann", 5)], [pay("ann", 5.01)]),
        ([BUY], [BUY, BUY]),
        ([BUY], [OTHER]),
        ([note("a", 1), note("b", 2)], [note("b", 1), note("a", 2)]),
        ([note("a"), note("b"), of("pin", id=1)], [note("b"), note("a"), of("pin", id=1)]),
        ([of("pin", id=2**60)], [of("pin", id=2**60 + 1)]),
        ([of("mail", text="x")], []),
        ([of("mail", text="x")], [of("mail", text="y")]),
        ([of("mail", text="x")], [of("mail", text="x")] * 2),
        ([of("fine", n=1)], [of("fine", n=2)]),
        ([of("later", city="Bern")], [of("later", city="Kyiv")]),
    ],
)
def test_another_end_state_loses(spec, reference, actions):
    assert not wins(spec, reference, actions)


@pytest.mark.parametrize("refusal", ["Error: timed out", "超时", "Bitte später", '{"ok": false, "why": "busy"}'])
def test_a_refused_write_that_the_spec_cannot_justify_never_wins(spec, refusal):
    for action in (A1, pay("ann", 1), BUY, of("mail", text="x")):
        assert not wins(spec, [], [action], Saying(refusal))
    assert not wins(spec, [pay("ann", 1)], [pay("ann", 1)] * 2, Saying(refusal, "Paid. ann now has 99"))
    assert wins(spec, [], [A2, pay("bo", 21), of("user")], Saying(refusal, refusal, refusal))


def test_a_fresh_id_may_have_any_name(spec, tmp_path):
    def world(key):
        order = {"id": key, "user": "bo", "total": 3, "status": "open", "at": "2024-05-06 07:08"}
        return [order, {"ok": True, "order": order | {"status": "cancelled"}}]

    reference, actions = [BUY, call("cancel", id="B0001")], [BUY, call("cancel", id="X77")]
    assert wins(spec, reference, actions, Saying(*world("X77")))
    assert not wins(spec, reference, [BUY], Saying(*world("X77")))
    hidden = write(tmp_path, BANK.replace("result: new_orders", "text: Bought"))
    assert wins(hidden, reference, actions, Saying("Bought", world("X77")[1]))


def test_a_required_answer_must_be_given(spec):
    assert wins(spec, [A1], [A1], answers=["12.5"], message="You get $12.50 back.")
    assert not wins(spec, [A1], [A1], answers=["12.5"], message="You get $125 back.")


def test_an_answer_is_matched_as_a_value():
    wrong = ["-12", "120", "12.5", "0.12", "12:30", "2031-12-04", "1,012", "12,000", "A12", "1/12", "-$12"]
    assert [text for text in wrong if says(f"It is {text}.", "12")] == []
    right = ["12", "12.00", "$12", "(12)", "12, yes", "12%", "**12**"]
    assert [text for text in right if not says(f"It is {text}.", "12")] == []
    assert says("总共12元", "12") and says("航班HAT12已取消", "hat12") and says("1200 in all", "1,200")
    assert not says("HAT123", "HAT12") and not says("renowned", "now")


def test_a_sure_change_counts_though_a_guess_later_hides_it(spec):
    assert wins(spec, [of("fine")], [of("fine")])
    assert not wins(spec, [of("fine")], [pay("ann", 5), of("fine")])


def test_a_time_of_last_change_does_not_count(tmp_path):
    move = """[{record: user, set: city, to: args.city}, {record: user, set: note, to: "now('%Y-%m-%d')"}]"""
    spec = write(tmp_path, f"{BANK}  move: {{kind: write, {USER}, effects: {move}, text: ok}}\n")
    there_and_back = [call("move", name="bo", city=city) for city in ("Rome", "oslo")]
    assert wins(spec, [A1], [*there_and_back, A1])
    assert not wins(spec, [A1], [there_and_back[0], A1])


def test_a_key_that_the_call_chooses_is_part_of_the_state(tmp_path):
    save = "{kind: write, effects: [{create: notes, key: args.path, to: {text: args.text}}], text: ok}"
    spec = write(tmp_path, f"{MORE}  save: {save}\n")
    here, there = (call("save", path=path, text="hello") for path in ("a.txt", "b.txt"))
    assert wins(spec, [here], [here])
    assert not wins(spec, [here], [there])


def test_a_mistaken_key_in_the_reference_is_not_taken_for_a_new_records(spec):
    order = {"id": "X7777", "user": "bo", "total": 3, "status": "open", "at": "2024-05-06 07:08"}
    reference = [BUY, call("cancel", id="X1111"), call("cancel", id="X7777"), call("order", id="X7777")]
    pinned = [BUY, call("order", id="X1111"), call("cancel", id="X7777")]
    for calls in (reference, pinned):
        assert wins(
            spec, calls, [BUY, reference[2]], Saying(order, {"ok": True, "order": order | {"status": "cancelled"}})
        )
        assert not wins(spec, calls, [BUY], Saying(order))


def test_a_reference_call_counts_if_an_opaque_write_may_have_made_its_record(spec):
    invite = of("mail", text="A99")
    assert not wins(spec, [invite, call("cancel", id="A99")], [invite])
    assert wins(spec, [invite, call("cancel", id="A98")], [invite])


@pytest.mark.parametrize(
    "doubt", ["requires: [{name: known, holds: desk != null || guess(false)}]", "exceptions: ['outcome:exists']"]
)
def test_a_reference_call_counts_if_the_record_that_it_lacks_may_be_there(tmp_path, doubt):
    lookup = "select: {desk: {table: desks, key: args.id}}, effects: [{record: desk, set: shut, to: 'true'}], text: ok"
    spec = write(tmp_path, MORE + f"  shut: {{kind: write, {lookup}, {doubt}}}\n  bar: {{kind: write, {lookup}}}\n")
    assert not wins(spec, [call("shut", id="D1")], [])
    assert wins(spec, [call("bar", id="D1")], [])
