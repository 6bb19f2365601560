"""What the checks look at."""

from collections.abc import Mapping
from dataclasses import dataclass

from gandalf_explain.data.samples import Rows
from gandalf_explain.model import Predictor
from gandalf_explain.results.attributions import Attributions
from gandalf_explain.results.scores import Scores


@dataclass(frozen=True)
class Evidence:
    """A run so far. `predictors` is keyed by model, and `attributions` by ranking."""

    predictors: Mapping[str, Predictor]
    train: Rows
    test: Rows
    scores: Scores
    attributions: Mapping[str, Attributions]
    seed: int

    @property
    def model(self) -> Predictor:
        return self.predictors["gandalf"]
