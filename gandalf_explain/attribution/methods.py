"""GradientSHAP and DeepLIFT of a fitted GANDALF."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from gandalf_explain.attribution.collect import attribute_block, gather
from gandalf_explain.attribution.inputs import Explained, as_table, background_values
from gandalf_explain.attribution.multipliers import Pairs
from gandalf_explain.attribution.pairs import Differences, PathPoints
from gandalf_explain.attribution.results import Attributions
from gandalf_explain.devices import Seed, resolve_seed
from gandalf_explain.errors import check_count, unknown_name
from gandalf_explain.model.gandalf import GandalfPredictor, gandalf_predictor

METHODS = ("gradient_shap", "deep_lift")
ENGINES = ("native", "captum")
MOST_SAMPLED_BACKGROUND = 10_000
MOST_PAIRED_BACKGROUND = 1_024


def gradient_shap(
    model: Any,
    X: Any,
    background: Any = None,
    *,
    n_samples: int = 64,
    random_state: Seed = None,
    engine: str = "native",
) -> Attributions:
    """The mean of (x − b) ⊙ ∇f(b + α(x − b)) over background rows b and α in [0, 1].

    f is the raw output: the target in its units, the positive class's log-odds, or one centred
    logit a class. `background` should be training rows; at most 10,000 are drawn from it, and
    without it the model's stored summary serves. `engine="captum"` runs Captum's `GradientShap`.
    """
    method = Method.of(model, "gradient_shap", background, n_samples, random_state)
    return method.explain(as_table(model, X), engine)


def deep_lift(
    model: Any,
    X: Any,
    background: Any = None,
    *,
    random_state: Seed = 0,
    engine: str = "native",
) -> Attributions:
    """DeepLIFT with a rule for products, averaged over the background rows.

    The values add up to the output minus its mean over the background. Time grows with the
    background: 32 to 100 rows are usual, and `random_state` draws 1,024 from a larger one.
    `engine="captum"` runs Captum's `DeepLiftShap`, which has no product rule and misses that sum.
    """
    method = Method.of(model, "deep_lift", background, 1, random_state)
    return method.explain(as_table(model, X), engine)


@dataclass(frozen=True)
class Method:
    """A method with its background and seed settled, ready for any rows."""

    predictor: GandalfPredictor
    name: str
    background: Tensor
    n_samples: int
    seed: int

    @classmethod
    def of(
        cls, model: Any, name: str, background: Any, n_samples: int, random_state: Seed
    ) -> "Method":
        if name not in METHODS:
            raise unknown_name("attribution method", name, METHODS)
        predictor, seed = gandalf_predictor(model), resolve_seed(random_state)
        most = MOST_SAMPLED_BACKGROUND if name == "gradient_shap" else MOST_PAIRED_BACKGROUND
        values = background_values(predictor, as_table(model, background), most, seed)
        count = check_count("n_samples", n_samples) if name == "gradient_shap" else len(values)
        return cls(predictor, name, values, count, seed)

    def pairs(self) -> Pairs:
        network, encoded = self.predictor.network, self.predictor.encode(self.background)
        if self.name == "deep_lift":
            return Differences(network, encoded)
        return PathPoints(network, encoded, self.n_samples, self.seed)

    def explain(self, X: Any, engine: str = "native", first_row: int = 0) -> Attributions:
        """`first_row` is X's place in a longer table, whose draws it then shares."""
        if engine not in ENGINES:
            raise unknown_name("engine", engine, ENGINES)
        predictor = self.predictor
        if engine == "captum":
            from gandalf_explain.attribution.captum_engine import captum_block

            attribute = partial(captum_block, self)
        else:
            sampled = self.name == "gradient_shap"
            attribute = partial(attribute_block, predictor, self.pairs(), sampled)
        settings = {
            "engine": engine,
            "n_samples": self.n_samples,
            "background_rows": len(self.background),
            "seed": self.seed,
        }
        return gather(
            predictor,
            Explained(predictor.codebook, X, predictor.device),
            self.name,
            settings,
            lambda values, first, advance: attribute(values, first_row + first, advance),
            predictor.exact_raw,
            predictor.exact_raw(self.background).mean(dim=0),
        )
