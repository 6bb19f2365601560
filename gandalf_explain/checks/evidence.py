"""What the checks look at."""

from collections.abc import Mapping
from dataclasses import dataclass

from gandalf_explain.data.samples import Rows
from gandalf_explain.model import Predictor
from gandalf_explain.results.attributions import Attributions
from gandalf_explain.results.scores import Scores


@dataclass(frozen=True)
class Evidence:
    """A run so far: the models by name, the primary first, and the attributions by ranking."""

    predictors: Mapping[str, Predictor]
    train: Rows
    test: Rows
    scores: Scores
    attributions: Mapping[str, Attributions]
    seed: int

    @property
    def name(self) -> str:
        return next(iter(self.predictors))

    @property
    def model(self) -> Predictor:
        return self.predictors[self.name]
