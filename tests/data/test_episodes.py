import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import steerworld as sw

texts = st.text(st.characters(), max_size=20)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=5,
)
numbers = st.floats(allow_nan=False, allow_infinity=False)


def tuples(strategy):
    return st.lists(strategy, max_size=3).map(tuple)


specs = st.builds(
    sw.Spec,
    state=values,
    task=texts,
    tools=tuples(st.builds(sw.Tool, name=texts, parameters=values)),
    directives=tuples(st.builds(sw.Directive, kind=texts, value=values)),
)
verdicts = st.builds(sw.Verdict, span=st.none() | st.tuples(st.integers(), st.integers()))
steps = st.builds(
    sw.Step,
    action=st.builds(sw.Action, text=texts, tokens=tuples(st.integers()), logprobs=tuples(numbers)),
    observation=texts,
    reward=numbers,
    review=st.none() | st.builds(sw.Review, verdicts=tuples(verdicts)),
)
any_episode = st.builds(sw.Episode, task=st.builds(sw.Task, spec=specs, goal=values), steps=tuples(steps))


@given(st.lists(any_episode, max_size=3), st.sampled_from(["a.jsonl", "a.jsonl.gz"]))
def test_any_episode_comes_back_whole(tmp_path_factory, written, name):
    path = tmp_path_factory.mktemp("episodes") / name
    assert sw.write_episodes(path, written) == len(written)
    assert list(sw.read_episodes(path)) == written


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
        lambda text: text.rstrip().encode(),
        lambda text: b"".join(line.encode("utf-8-sig") for line in text.splitlines(keepends=True)),
        lambda text: gzip.compress(text.encode("utf-16")),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, episodes, save):
    sw.write_episodes(tmp_path / "clean", episodes[:3])
    (tmp_path / "saved").write_bytes(save((tmp_path / "clean").read_text()))
    assert list(sw.read_episodes(tmp_path / "saved")) == episodes[:3]


GOOD = {"version": 1, "task": {"id": "t", "spec": {}}, "steps": [], "outcome": "failure"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"version": 1, "ta', "is not JSON"),
        ("[" * 100_000, "too deep"),
        ("[]", "not a JSON object"),
        (json.dumps({"messages": []}), 'no "version"'),
        (json.dumps(GOOD | {"version": 2}), "upgrade steerworld"),
        (json.dumps(GOOD | {"outcome": "won"}), "Unknown outcome 'won'"),
        (json.dumps(GOOD | {"steps": [{"action": {"text": "a"}}]}), r"steps\[0\].observation' is missing"),
        ("x" * (17 << 20), "past the limit of 16 MB"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named_with_its_cause(tmp_path, line, message):
    (tmp_path / "bad.jsonl").write_text(f"{json.dumps(GOOD)}\n{line}\n")
    with pytest.raises(sw.SteerworldError, match=f"bad.jsonl, line 2.*{message}"):
        list(sw.read_episodes(tmp_path / "bad.jsonl"))


def test_a_cut_off_gzip_file_is_an_error(tmp_path, episodes):
    path = tmp_path / "a.jsonl.gz"
    sw.write_episodes(path, episodes)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(sw.SteerworldError, match="cut-off"):
        list(sw.read_episodes(path))


def test_a_file_survives_a_refused_or_failed_write(tmp_path, episodes):
    def failing():
        yield episodes[1]
        raise KeyboardInterrupt

    path = tmp_path / "a.jsonl"
    sw.write_episodes(path, episodes[:1])
    with pytest.raises(sw.SteerworldError, match="already exists"):
        sw.write_episodes(path, episodes)
    with pytest.raises(KeyboardInterrupt):
        sw.write_episodes(path, failing(), overwrite=True)
    assert list(sw.read_episodes(path)) == episodes[:1]
    assert list(tmp_path.iterdir()) == [path]


def test_whole_numbers_written_with_a_point_are_the_same(tmp_path):
    step = sw.Step(action=sw.Action(text="a", tokens=(7,)), observation="b")
    episode = sw.Episode(task=sw.Task(id="t", spec=sw.Spec()), steps=(step,), outcome="failure")
    sw.write_episodes(tmp_path / "a", [episode])
    (tmp_path / "b").write_text((tmp_path / "a").read_text().replace(":1,", ":1.0,").replace("[7]", "[7.0]"))
    assert repr(list(sw.read_episodes(tmp_path / "b"))) == repr([episode])
