import json

import pytest

from steerworld.toolspec.holes import template_of
from steerworld.toolspec.trees import SPREAD
from steerworld.toolspec.unknown import UNKNOWN, PartialText, Unshown


@pytest.mark.parametrize(
    ("expected", "guessed", "template"),
    [
        ({"id": 4, "days": UNKNOWN}, {"id": 4, "days": 0}, ('{"id": 4, "days": ', None, "}")),
        ([UNKNOWN, {"a": UNKNOWN}], ["x", {"a": "y"}], ("[", None, ', {"a": ', None, "}]")),
        ({"id": Unshown(), "n": UNKNOWN}, {"id": "o7", "n": 1}, ('{"id": "o7", "n": ', None, "}")),
        ({"say": PartialText(["Hi ", UNKNOWN, "!"])}, {"say": "Hi x!"}, ('{"say": "Hi ', None, '!"}')),
        (PartialText(["Total: ", UNKNOWN]), "Total: 0", ("Total: ", None, "")),
        (UNKNOWN, 1, ()),
        ({"id": 4, SPREAD: UNKNOWN}, {"id": 4}, ()),
        ([UNKNOWN] * 17, [0] * 17, ()),
    ],
)
def test_the_template_of_a_result_has_a_hole_for_each_unknown_part(expected, guessed, template):
    assert template_of(expected, guessed, json.dumps) == template
