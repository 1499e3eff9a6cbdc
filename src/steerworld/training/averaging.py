"""A moving average of a model's weights, which has less of the noise of each update than the weights themselves."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from steerworld.models.backbone import Backbone
from steerworld.training.state import State, set_weights


class WeightAverage:
    """An exponential moving average over about the last `span` updates, or all so far. It is kept on the CPU."""

    def __init__(self, backbone: Backbone, span: float) -> None:
        self._backbone, self._span, self._updates = backbone, span, 0
        self._mean = [weight.detach().to("cpu", copy=True) for weight in backbone.parameters()]

    @torch.no_grad()
    def update(self) -> None:
        self._updates += 1
        for mean, weight in zip(self._mean, self._backbone.parameters(), strict=True):
            mean.lerp_(weight.cpu(), 1 / max(1, min(self._updates, self._span)))

    def apply(self) -> None:
        """Give the model the averaged weights."""
        set_weights(self._backbone.parameters(), self._mean)
        self._backbone.version += 1

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the model the averaged weights within the block, and its own again after it."""
        own = [weight.detach().to("cpu", copy=True) for weight in self._backbone.parameters()]
        self.apply()
        try:
            yield
        finally:
            set_weights(self._backbone.parameters(), own)
            self._backbone.version += 1

    def state(self) -> State:
        return {"mean": self._mean, "updates": self._updates}

    def restore(self, state: State) -> None:
        set_weights(self._mean, state["mean"])
        self._updates = state["updates"]
