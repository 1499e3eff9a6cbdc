import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steerworld.core.calls import Call
from steerworld.core.types import Tool
from steerworld.models.calls import parse_call, split_thinking

WANTED = '{"name": "find", "arguments": {"id": "é 1", "all": true}}'
FIND = Tool(name="find", parameters={"properties": {"id": {"type": "string"}, "all": {"type": "boolean"}}})
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.parametrize(
    "written",
    [
        'Let me see.\n<tool_call>\n{"name": "find", "arguments": {"id": "é 1", "all": true}}\n</tool_call>',
        '<tool_call>[{"name": "find", "arguments": "{\\"id\\": \\"\\\\u00e9 1\\", \\"all\\": true}"}]</tool_call>',
        '[TOOL_CALLS] [{"name": "find", "arguments": {"id": "é 1", "all": true}, "id": "a1b2c3d4e"}, {"name": "b"}]',
        '[TOOL_CALLS]find[ARGS]{"id": "é 1", "all": true}',
        '[TOOL_CALLS]find[CALL_ID]a1b2c3d4e[ARGS]{"id": "é 1", "all": true}',
        '<|python_tag|>{"type": "function", "name": "find", "parameters": {"id": "é 1", "all": true}}',
        '{"name":"find","parameters":{"id":"é 1","all":true}}',
        '<|tool_call_start|>[find(id="é 1", all=True), other()]<|tool_call_end|>Looking.',
        "[find(id='é 1', all=true)]",
        "<tool_call>\n<function=find>\n<parameter=id>\né 1\n</parameter><parameter=all>True</parameter></function>",
        f"```json\n{WANTED}\n```",
    ],
)
def test_every_format_gives_the_same_action(written):
    assert parse_call(written, [FIND]).text == WANTED


def test_unquoted_text_is_told_from_a_number_by_the_schema():
    written = "<tool_call><function=find><parameter=id>7</parameter><parameter=all>7</parameter></function>"
    assert parse_call(written, [FIND]).arguments == '{"id": "7", "all": 7}'


@pytest.mark.parametrize(
    "written",
    [
        "",
        "go to desk 1",
        '{"name": "Ann", "age": 3}',
        '<tool_call>{"name": "find", "arguments": {"id": ',
        '{"name": "find", "arguments": [1]}',
        '{"name": "find", "arguments": {"id": NaN}}',
        "[find(id=open('made', 'w'))]",
        "[find(**{'a': 1})]",
        "[find(1)]",
        "[find(id=2**2**99)]",
        "[find(id={1, 2})]",
        pytest.param("[find(id=" + "[" * 50_000, id="deep"),
        pytest.param("[find(id=" + "-" * 50_000 + "1)]", id="long"),
        pytest.param("[" * 100_000, id="deep JSON"),
    ],
)
def test_what_is_no_whole_call_is_left_as_text_and_never_run(written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert parse_call(written) is None and not list(tmp_path.iterdir())


@given(
    st.dictionaries(
        st.from_regex(r"a[a-z_]{3,5}x", fullmatch=True), VALUES | st.just("<tool_call>[TOOL_CALLS]"), max_size=3
    )
)
def test_a_call_survives_being_written_and_read(arguments):
    call = Call.of("find", arguments)
    assert json.loads(call.text) == {"name": "find", "arguments": arguments}
    assert (
        parse_call(call.text) == parse_call(call.pythonic) == parse_call(f"<tool_call>{call.text}</tool_call>") == call
    )


@pytest.mark.parametrize(
    ("written", "parts"),
    [
        ("<think>\nWhere?\n</think>\n\nlook", ("Where?", "look")),
        ("Where?</think>look", ("Where?", "look")),
        ("[THINK]Where?[/THINK]look", ("Where?", "look")),
        ("<think>Perhaps look", ("Perhaps look", "")),
        (" look\n", ("", "look")),
    ],
)
def test_thinking_is_never_part_of_the_action(written, parts):
    assert split_thinking(written) == parts
