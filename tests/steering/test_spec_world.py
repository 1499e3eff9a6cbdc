"""Directives on a step, obeyed by a spec with no model."""

import ast
import json
import re

import pytest
import yaml

import steerworld as sw
from steerworld.core.directives import error_kind
from steerworld.core.protocols import WorldTraits

from shopping import ACCOUNT, DONE, ORDERS, SHOP, answers, reference, task_of
from store import call

BOOKS = {f"B{n}": {"id": f"B{n}", "shelf": "top", "title": f"Volume {n}"} for n in range(1, 8)}
LIBRARY = """
version: 2
tables: [books.json]
format: FORMAT
records: {books: {key: id}}
tools:
  by_page:
    kind: read
    select: {found: {table: books}}
    values: {page: 'otherwise(args.page, 1)', rows_on_page: 'slice(found, (page - 1) * 3, page * 3)'}
    requires: [{name: in_range, holds: (page - 1) * 3 < size(found), error: 'Error: no such page'}]
    result:
      books: rows_on_page
      more: page * 3 < size(found)
      pages: (size(found) + 2) / 3
      per_page: '3'
      shelves: '3'
  by_offset:
    kind: read
    select: {found: {table: books}}
    values: {end: 'otherwise(args.offset, 0) + otherwise(args.limit, 3)'}
    result: {books: 'slice(found, otherwise(args.offset, 0), end)', next: 'end < size(found) ? end : null'}
  lines:
    kind: read
    select: {found: {table: books}}
    result: {$each: found, $give: item.id, $join: "\\n"}
  wrapped:
    kind: read
    select: {found: {table: books}}
    result: {content: [{type: "'text'", text: {$encode: json, $give: found}}]}
  unsliced:
    kind: read
    select: {found: {table: books}}
    result: LISTING
    paging: {by: [page]}
  add:
    kind: write
    effects:
    - create: books
      key: fresh('N[0-9]{4}')
      to: {id: key, shelf: varies('low'), title: args.title}
    result: {book: new_books, link: "'/books/' + new_books.id"}
  get:
    kind: read
    select: {book: {table: books, key: args.id}}
    requires: [{name: known, holds: book != null, error: 'Error: no such book'}]
    result: book
  review:
    kind: read
    text: Readers found {args.id} quite {}
"""
ADD = call("add", title="Atlas")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    SHOP.write_spec(file := tmp_path_factory.mktemp("running") / "spec.yaml", False, runs=True)
    return sw.Simulator(SHOP, sw.load_world(file))


def library(folder, style="json", world=None):
    (folder / "books.json").write_text(json.dumps(BOOKS))
    listing = f"{{$encode: '{style}', $give: {{books: found}}}}" if style.startswith("labels") else "{books: found}"
    text = LIBRARY.replace("FORMAT", "json" if style.startswith("labels") else style).replace("LISTING", listing)
    (spec := folder / "spec.yaml").write_text(text)
    (folder / "tasks.yaml").write_text(f"- {{instruction: Add an atlas., calls: [{ADD}]}}")
    return sw.Simulator(sw.make_env(folder / "tasks.yaml"), world or sw.load_world(spec), spec=spec)


def said(env, directive, *actions):
    return list(sw.play(sw.steer(env, *([directive] if isinstance(directive, str) else directive)), actions, task="1"))[
        1:
    ]


def walk(env, task, first, following, before=()):
    """Return the results of a walk from the first page, in which `following` gives the next call or None."""
    [(session, _)] = env.reset([env.task(task)], [0])
    for action in before:
        env.step([session], [action])
    pages, action = [], first
    while action and len(pages) < 20:
        pages.append(json.loads(env.step([session], [action])[0].observation))
        action = following(pages)
    env.release([session])
    return pages


@pytest.mark.parametrize("size", [1, 2, 5, 7, 9])
def test_resized_pages_are_those_of_the_real_shop(shop, size):
    def following(pages):
        return pages[-1]["next"] and call("list_orders", after=pages[-1]["next"])

    task = task_of("cancel", 7)
    envs = (sw.steer(env, f"page_size {size}") for env in (SHOP, shop))
    real, simulated = (walk(env, task.id, ORDERS, following, reference(task)[:1]) for env in envs)
    assert simulated == real and len(real) == -(-7 // size)


@pytest.mark.parametrize("directive", ["empty", "partial 2", "length 120", "error rate=0.4", "error rate_limit step=3"])
def test_faults_and_a_late_refund_are_those_of_the_real_shop(shop, directive):
    log_in, refund, _ = reference(task := task_of("refund", 4))
    status = call("get_refund", order_id=json.loads(refund)["arguments"]["order_id"])
    actions = [log_in, log_in, refund, refund, status, ORDERS, status, ACCOUNT, status, status, status, DONE, DONE]
    directive += " tool=list_orders" * directive.startswith("length")
    real, simulated = (answers(sw.steer(env, directive), task, *actions) for env in (SHOP, shop))
    assert [(a.observation, a.outcome) for a in simulated] == [(a.observation, a.outcome) for a in real]
    assert any(one.directives for one in simulated) and any('"paid"' in one.observation for one in simulated)


def test_an_injected_error_does_not_bring_a_refund_nearer(shop):
    log_in, refund, _ = reference(task := task_of("refund"))
    status = call("get_refund", order_id=json.loads(refund)["arguments"]["order_id"])
    found = answers(sw.steer(shop, "error tool=get_account"), task, log_in, refund, *[ACCOUNT] * 3, *[status] * 3)
    assert [json.loads(one.observation)["status"] for one in found[5:]] == ["pending", "pending", "paid"]


def test_a_write_that_met_an_error_was_never_made(shop):
    log_in, cancel, _ = reference(task := task_of("cancel"))
    flaky = sw.steer(shop, "error permission step=2")
    assert answers(flaky, task, log_in, cancel, DONE)[-1].outcome == "failure"
    _, failed, retried, last = answers(flaky, task, log_in, cancel, cancel, DONE)
    assert (error_kind(failed.observation), last.outcome) == ("permission", "success")
    assert json.loads(retried.observation)["status"] == "cancelled"


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_a_walk_by_number_or_offset_has_each_record_once(tmp_path, size):
    env = sw.steer(library(tmp_path), f"page_size {size}")
    numbered = walk(env, "1", call("by_page"), lambda p: p[-1]["more"] and call("by_page", page=len(p) + 1))
    offsets = walk(env, "1", call("by_offset"), lambda p: p[-1]["next"] and call("by_offset", offset=p[-1]["next"]))
    asked = walk(
        env,
        "1",
        call("by_offset", limit=5),
        lambda p: p[-1]["next"] and call("by_offset", offset=p[-1]["next"], limit=5),
    )
    wanted = [list(BOOKS.values())[at : at + size] for at in range(0, 7, size)]
    assert [[page["books"] for page in pages] for pages in (numbered, offsets, asked)] == [wanted] * 3
    assert {(page["pages"], page["per_page"], page["shelves"]) for page in numbered} == {(len(wanted), size, 3)}


@pytest.mark.parametrize(
    ("directive", "action", "reason"),
    [
        ("page_size 1 times=1", call("by_page"), "its pages go by number"),
        ("page_size 4", call("by_offset", limit=2), "the call asks for pages of 2"),
        ("page_size 1", call("unsliced"), "no slice in the rules of unsliced"),
        ("length 5", call("unsliced"), "its result takes 13 characters"),
        ("pin book.title=Other", ADD, "the ledger has Atlas"),
        ("pin book.id=B1", ADD, "not in use"),
        ("pin book.shelf=4", ADD, 'holds values like "low"'),
        ("ending The end.", call("get", id="B1"), "ends otherwise"),
    ],
)
def test_what_cannot_hold_is_refused_and_the_call_is_answered(tmp_path, directive, action, reason):
    [answer] = said(library(tmp_path), directive, action)
    assert reason in answer.refusals[0] and not answer.directives and answer.review.status == "accepted"


@pytest.mark.parametrize(
    ("style", "read"),
    [
        ("json indent2", json.loads),
        ("python", ast.literal_eval),
        ("yaml", yaml.safe_load),
        ('labels {"link": "="}', None),
    ],
)
@pytest.mark.parametrize(("directive", "count"), [("empty", 0), ("partial 1", 1), ("partial 2", 2)])
def test_a_cut_keeps_the_style_and_leaves_the_state_whole(tmp_path, style, read, directive, count):
    listing = call("unsliced")
    cut, _, whole, last = said(library(tmp_path, style), f"{directive} step=1", listing, ADD, listing, "Done.")
    assert re.findall(r"B\d", cut.observation) == list(BOOKS)[:count]
    assert not read or read(cut.observation) == {"books": list(BOOKS.values())[:count]}
    assert (re.findall(r"B\d", whole.observation), last.outcome) == (list(BOOKS), "success")


def test_joined_lines_and_text_inside_an_envelope_are_cut(tmp_path):
    lines, wrapped = said(library(tmp_path), "partial 2", call("lines"), call("wrapped"))
    assert lines.observation == "B1\nB2"
    assert json.loads(json.loads(wrapped.observation)["content"][0]["text"]) == [BOOKS["B1"], BOOKS["B2"]]
    assert said(library(tmp_path), "length 9", call("lines"))[0].observation == "B1\nB2\nB3"


@pytest.mark.parametrize(("style", "read"), [("json", json.loads), ("yaml", yaml.safe_load)])
def test_pinned_free_values_are_kept_for_later_reads(tmp_path, style, read):
    pin = "pin book.id=N0007 book.shelf=attic step=1"
    added, got, last = said(library(tmp_path, style), pin, ADD, call("get", id="N0007"), "Done.")
    book = {"id": "N0007", "shelf": "attic", "title": "Atlas"}
    assert (read(added.observation), read(got.observation)) == ({"book": book, "link": "/books/N0007"}, book)
    assert last.outcome == "success"


@pytest.mark.parametrize("directive", ["pin carrier=courier", "pin days=2", 'ending "days": 2}'])
def test_the_rest_of_a_result_agrees_with_a_pin(shop, directive):
    log_in, buy, _ = reference(task := task_of("buy"))
    steered = sw.steer(shop, f"{directive} tool=place_order")
    _, bought, read, last = answers(steered, task, log_in, buy, call("get_order", order_id="O90001"), DONE)
    assert json.loads(bought.observation).items() >= {"carrier": "courier", "days": 2}.items()
    assert (read.observation, last.outcome) == (bought.observation, "success")


def test_an_ending_fills_the_free_part_of_a_text(tmp_path):
    [answer] = said(library(tmp_path), "ending dull and long", call("review", id="B1"))
    assert answer.observation == "Readers found B1 quite dull and long"


def test_free_text_is_refused_in_words_that_fit_a_spec(tmp_path):
    with pytest.raises(sw.SteerworldError, match="A spec runs rules and cannot read the directive text"):
        sw.steer(library(tmp_path), "text Be curt.")


class Model(sw.World):
    def __init__(self, directives, text=""):
        self._traits, self.text, self.told = WorldTraits(is_model=True, directives=directives), text, []

    def predict(self, queries):
        self.told += [query.steering for query in queries]
        return [sw.Prediction(text=self.text) for _ in queries]


def test_a_spec_obeys_for_a_model_that_was_never_taught_to(tmp_path):
    directives = ["error step=1", "pin book.shelf=attic step=2", "partial 1 step=3"]
    env = library(tmp_path, world=(model := Model(())))
    failed, added, cut, whole, last = said(env, directives, ADD, ADD, *[call("by_offset", offset=6)] * 2, "Done.")
    assert (error_kind(failed.observation), last.outcome, model.told) == ("timeout", "success", [])
    assert json.loads(cut.observation)["books"] == [BOOKS["B7"]]
    assert json.loads(whole.observation)["books"] == [BOOKS["B7"], json.loads(added.observation)["book"]]


def test_a_prompted_model_is_told_only_what_the_spec_leaves_free(tmp_path):
    env = library(tmp_path, world=(model := Model(None, "Readers found B1 quite good")))
    cut, review = said(env, ["empty", "text Be kind. step=2"], call("lines"), call("review", id="B1"))
    assert (cut.observation, review.observation, model.told) == ("", model.text, ["Be kind."])


def test_a_model_that_invents_an_item_of_a_cut_list_is_rejected(tmp_path):
    def outcome(book):
        model = Model(None, json.dumps({"books": [book]}))
        return said(library(tmp_path, world=model), ["partial 1", "text Be brief."], call("unsliced"))[0].outcome

    assert (outcome(BOOKS["B1"]), outcome(BOOKS["B1"] | {"title": "Other"})) == (None, "rejected")


class Printing(sw.Environment):
    def __init__(self, text):
        self.text = text

    def task_ids(self, split):
        return ["1"]

    def task(self, task_id):
        return sw.Task(id="1", spec=sw.Spec(), opening="Hello.")

    def reset(self, tasks, seeds):
        return [(None, sw.Feedback(observation=task.opening)) for task in tasks]

    def step(self, sessions, actions):
        return [sw.Feedback(observation=self.text) for _ in actions]


@pytest.mark.parametrize(
    ("whole", "cut"),
    [
        ("- id: 1\n- id: 2", "- id: 1"),
        ("{'rows': ['a', 'b'], 'ok': True}", "{'rows': ['a'], 'ok': True}"),
        ('{"rows":[1,2]}', '{"rows":[1]}'),
        ('{"body": "[1, 2]"}', '{"body": "[1]"}'),
    ],
)
def test_a_real_result_is_cut_in_its_own_style(whole, cut):
    assert said(Printing(whole), "partial 1", "list")[0].observation == cut
