"""The ledger of a house as its agent knows it: it starts from the first observation, and never sees the state."""

from dataclasses import replace

from steerworld.checks.house_ledger import HouseLedger
from steerworld.checks.house_rules import house_rules
from steerworld.checks.house_text import NAME, read_sentence
from steerworld.checks.ledger import Ledger, Reading
from steerworld.core.types import Spec, Verdict

_HAND = ("you", "holding")


class SeenHouse(HouseLedger):
    """It keeps the hand and each receptacle's place, door and contents, once an observation has told them."""

    def __init__(self, spec: Spec, opening: str) -> None:
        Ledger.__init__(self)
        self._verbs = {"refused", *(tool.name for tool in spec.tools)}
        self._rank, self._goal = {}, None
        self.names = set(NAME.findall(opening))

    def read(self, observation: str) -> Reading | None:
        """Of its names only the receptacle can be checked, since any object may be waiting to be found."""
        reading, sentence = super().read(observation), read_sentence(observation)
        if reading is None or sentence is None:
            return None
        return replace(reading, names=tuple(named for named in reading.names if named[0] == sentence.receptacle))

    def record(self, observation: str) -> None:
        reading, sentence = self.read(observation), read_sentence(observation)
        if reading is None or sentence is None:
            return
        listed = "contents" in sentence.parts
        for key, value in ({claim.key: claim.value for claim in reading.claims} | dict(reading.changes)).items():
            # To take or put one thing says nothing of what else is there.
            whole = key[1] != "contents" or listed or key in self.values
            if key == _HAND or (key[0] in self.names and whole):
                self.values[key] = value

    def rule_checks(self, action: str, observation: str) -> list[Verdict]:
        known = ("doors", "one_hand") if _HAND in self.values else ("doors",)
        return house_rules(self.values, action, observation, known)
