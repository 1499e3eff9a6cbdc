"""A dialogue as a chat model's tokens: the text is its template's, and the model's own replies keep their ids."""

from abc import abstractmethod
from collections.abc import Sequence

from steerworld.models.dialogue import Dialogue, Message
from steerworld.models.tokenizer import Tokenizer
from steerworld.models.windows import Exchange, Tokens, Window, pack

_CALL_FRAMING = 32


class ChatTokenizer(Tokenizer):
    """`thinking` is passed to the template as its switch, and None leaves that to the template."""

    framing: int
    """The tokens that the template puts around a round."""

    @abstractmethod
    def render(self, messages: tuple[Message, ...], tools: str, thinking: bool | None) -> str:
        """The template's text for the messages, up to where the next reply begins."""

    @abstractmethod
    def tokenize(self, text: str, *, continued: bool = False) -> Tokens:
        """For the template's text, in which control tokens are meant as such."""

    @abstractmethod
    def spell(self, ids: Tokens) -> str:
        """The inverse of `tokenize` for continued text."""

    @abstractmethod
    def written(self, ids: Sequence[int]) -> str:
        """A reply as the model wrote it, with its tags and without its stop token."""

    @abstractmethod
    def answer(self, reply: Message, thinking: bool | None) -> Tokens:
        """The tokens with which the model would write that reply, its stop token too."""


class Transcript:
    """`answers` holds the ids of each round's reply."""

    def __init__(
        self,
        tokenizer: ChatTokenizer,
        dialogue: Dialogue,
        answers: Sequence[Tokens],
        *,
        thinking: bool | None,
        context: int,
        reserve: int,
        history: int | None = None,
    ) -> None:
        self._tokenizer, self._answers, self._thinking = tokenizer, answers, thinking
        self._dialogue = dialogue.fitted(
            lambda text: len(tokenizer.encode(text)),
            header=len(tokenizer.tokenize(tokenizer.render(dialogue.header(), dialogue.tools, thinking))),
            framing=tokenizer.framing + (_CALL_FRAMING if dialogue.tools else 0),
            context=context,
            reserve=reserve,
            history=history,
        )

    def _text(self, turn: int) -> str:
        return self._tokenizer.render(self._dialogue.messages(turn), self._dialogue.tools, self._thinking)

    def prompt(self, turn: int) -> Tokens:
        """As far back as each turn's text extends the last, its tokens do too. Text before that is tokenised anew."""
        tokenizer, text, pieces = self._tokenizer, self._text(turn), []
        for earlier in reversed(range(self._dialogue.earliest[turn], turn)):
            before = self._text(earlier)
            if not text.startswith(answered := before + tokenizer.spell(self._answers[earlier])):
                break
            pieces.append(self._answers[earlier] + tokenizer.tokenize(text[len(answered) :], continued=True))
            text = before
        return (*tokenizer.tokenize(text), *(token for piece in reversed(pieces) for token in piece))

    def windows(self, detours: int = 0) -> list[Window]:
        return pack([Exchange(self.prompt(turn), answer) for turn, answer in enumerate(self._answers)], detours=detours)
