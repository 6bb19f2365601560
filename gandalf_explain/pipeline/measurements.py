"""What a report measures: explanations, how the models act, and the evidence on both."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from gandalf_explain.checks import Evidence, run_checks
from gandalf_explain.core.devices import derive_seed
from gandalf_explain.core.errors import InputError, listed, warn
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.samples import Rows
from gandalf_explain.data.synthetic import Truth
from gandalf_explain.evaluation.ablation import ablate
from gandalf_explain.evaluation.column_tests import column_tests
from gandalf_explain.evaluation.groups import correlated_groups
from gandalf_explain.evaluation.ndcg import ndcg_table
from gandalf_explain.evaluation.rankings import aligned
from gandalf_explain.evaluation.removal import fit_removal
from gandalf_explain.evaluation.scores import score_models
from gandalf_explain.evaluation.uncertainty import importance_uncertainty
from gandalf_explain.evaluation.verdict import judge_masks
from gandalf_explain.evaluation.waterfalls import explain_rows
from gandalf_explain.explainers.effects import column_effects
from gandalf_explain.explainers.gradients import deep_lift, gradient_shap
from gandalf_explain.explainers.interactions import find_interactions
from gandalf_explain.explainers.stages import stage_masks, stage_split
from gandalf_explain.explainers.trees import tree_shap, xgboost_importance
from gandalf_explain.pipeline.dataset import Dataset
from gandalf_explain.pipeline.models import Models
from gandalf_explain.pipeline.options import Effort
from gandalf_explain.results.attributions import Attributions, StageMasks, StageSplit
from gandalf_explain.results.checks import ColumnTests
from gandalf_explain.results.faithfulness import AblationCurves

_BACKGROUND_ROWS = 4_096
_OWN_RANKINGS = ("mask", "gradient_shap", "deep_lift")
_SHOWN_EFFECTS = 6
_COLUMN_TEST_ROWS = 10_000
# These order the columns much as gain does, and each curve costs as many predictions again.
_WITHOUT_CURVES = ("xgboost_total_gain", "xgboost_weight", "xgboost_cover")


@dataclass(frozen=True)
class Explanations:
    """`background` holds training rows in random order, so that any first few are a sample."""

    background: Tensor
    masks: StageMasks
    attributions: dict[str, Attributions]
    importance: dict[str, pd.Series]


def checked_rankings(
    rankings: Mapping[str, Any] | None, codebook: Codebook
) -> dict[str, pd.Series]:
    """The user's rankings, each with one importance a column."""
    if rankings is not None and not isinstance(rankings, Mapping):
        raise InputError("Give rankings with names, such as rankings={'mine': series}.")
    unused = set(codebook.names) - set(codebook.schema.used)
    checked = {}
    for name, ranking in (rankings or {}).items():
        if name in _OWN_RANKINGS or str(name).startswith("xgboost_"):
            raise InputError(f"The report has its own ranking named {name!r}. Rename yours.")
        importance = aligned(ranking, codebook.names, f"ranking {name!r}", unused)
        checked[str(name)] = pd.Series(importance, index=list(codebook.names), name=str(name))
    return checked


def check_truth(truth: Truth | None, codebook: Codebook) -> None:
    if truth and (odd := sorted(set(truth.columns) ^ set(codebook.names))):
        raise InputError(
            f"The truth and the model's columns differ in {listed(odd)}. Give the truth of this "
            "table, and drop no column."
        )


def sample_of(rows: Rows, most: int, seed: int) -> np.ndarray:
    """Positions of at most `most` rows in random order. A smaller sample lies within a larger."""
    return np.random.default_rng(derive_seed(seed, 5)).permutation(len(rows))[:most]


def explain_models(
    dataset: Dataset, models: Models, rankings: dict[str, pd.Series], effort: Effort, seed: int
) -> Explanations:
    background = dataset.train.take(sample_of(dataset.train, _BACKGROUND_ROWS, seed)).values
    chosen = np.sort(sample_of(dataset.test, effort.explained_rows, seed))
    model, values = models.estimator.predictor_, dataset.test.take(chosen).values
    found = (
        gradient_shap(model, values, background, n_samples=effort.n_samples, random_state=seed),
        deep_lift(model, values, background[: effort.paired_background]),
        tree_shap(models.xgboost, values),
    )
    labels = dataset.test_labels[chosen]
    attributions = {a.method: replace(a, data=a.data.set_axis(labels)) for a in found}
    masks = stage_masks(model)
    importance = {
        "mask": masks.importance(),
        **{name: each.importance() for name, each in attributions.items()},
        **xgboost_importance(models.xgboost),
        **rankings,
    }
    return Explanations(background, masks, attributions, importance)


def split_by_stage(
    dataset: Dataset, models: Models, background: Tensor, effort: Effort, seed: int
) -> dict[str, StageSplit]:
    values = dataset.test.take(sample_of(dataset.test, effort.split_rows, seed)).values
    backgrounds = {"deep_lift": background[: effort.paired_background], "gradient_shap": background}
    options: dict[str, Any] = {"n_samples": effort.n_samples, "random_state": seed}
    return {
        method: stage_split(
            models.estimator.predictor_, values, rows, method=method, keep_values=False, **options
        )
        for method, rows in backgrounds.items()
    }


@dataclass(frozen=True)
class Measurements:
    """Each method returns fields of `Results`, by name."""

    dataset: Dataset
    models: Models
    explanations: Explanations
    effort: Effort
    seed: int

    def _test_sample(self, most: int) -> Rows:
        return self.dataset.test.take(sample_of(self.dataset.test, most, self.seed))

    @cached_property
    def _removed_from(self) -> Rows:
        return self._test_sample(self.effort.ablation_rows)

    def removal_curves(self) -> tuple[AblationCurves, ...]:
        """Gaussian noise for every ranking and both models; other removals for GANDALF's own."""
        importance = self.explanations.importance
        every = [name for name in importance if name not in _WITHOUT_CURVES]
        curves = self._curves("gaussian", {"gandalf": every, "xgboost": every})
        for removal in self.effort.other_removals:
            curves += self._curves(removal, {"gandalf": ["mask", "gradient_shap"]})
        return curves

    def _curves(self, removal: str, names: dict[str, list[str]]) -> tuple[AblationCurves, ...]:
        rows, importance = self._removed_from, self.explanations.importance
        categorical = self.dataset.codebook.is_categorical
        return ablate(
            {model: self.models.predictors[model] for model in names},
            {model: {name: importance[name] for name in own} for model, own in names.items()},
            rows.values,
            rows.y,
            removal=fit_removal(removal, self.explanations.background, categorical),
            seed=derive_seed(self.seed, 6),
            n_random=self.effort.random_orders,
            weights=rows.weights,
        )

    def trust(self, ablation: tuple[AblationCurves, ...]) -> dict[str, Any]:
        dataset, predictors, found = self.dataset, self.models.predictors, self.explanations
        scores = score_models(predictors, dataset.train, dataset.test, dataset.test_groups)
        masks, importance = self._among_used()
        ndcg = ndcg_table(importance, device=predictors["gandalf"].device)
        verdict = judge_masks(scores, masks, importance["gradient_shap"], ndcg, ablation)
        evidence = Evidence(
            predictors, dataset.train, dataset.test, scores, found.attributions, self.seed
        )
        return {
            "scores": scores,
            "ndcg": ndcg,
            "ablation": ablation,
            "verdict": verdict,
            "checks": (verdict.check(), *run_checks(evidence)),
            "uncertainty": importance_uncertainty(found.masks, found.attributions, seed=self.seed),
            "stage_splits": split_by_stage(
                dataset, self.models, found.background, self.effort, self.seed
            ),
        }

    def _among_used(self) -> tuple[StageMasks, dict[str, pd.Series]]:
        """Columns that a fitted model set aside are zero in every ranking: agreement for free."""
        found, schema = self.explanations, self.dataset.codebook.schema
        used = [column.used for column in schema.columns]
        masks = replace(found.masks, values=found.masks.values[..., used], columns=schema.used)
        return masks, {name: ranking[used] for name, ranking in found.importance.items()}

    def behaviour(self) -> dict[str, Any]:
        dataset, predictors, found, seed = (
            self.dataset,
            self.models.predictors,
            self.explanations,
            self.seed,
        )
        importance, rows = found.importance["gradient_shap"], self._removed_from
        return {
            "groups": correlated_groups(
                predictors["gandalf"],
                rows.values,
                rows.y,
                background=found.background,
                attributions=found.attributions["gradient_shap"],
                seed=seed,
                weights=rows.weights,
            ),
            "effects": column_effects(
                predictors, dataset.train.values, importance, seed=seed, top=_SHOWN_EFFECTS
            ),
            "interactions": find_interactions(
                predictors, dataset.train.values, importance, seed=seed
            ),
            "row_explanations": explain_rows(
                predictors,
                dataset.test,
                dataset.test_labels,
                found.background,
                seed=seed,
                named=dataset.named,
                named_labels=dataset.named_labels,
            ),
        }

    def column_tests(self) -> ColumnTests:
        if self.dataset.test_groups is not None:
            warn(
                "The column tests take rows as independent, but these come in groups, so more "
                "columns may pass than their false-discovery rate allows."
            )
        rows = self._test_sample(_COLUMN_TEST_ROWS)
        return column_tests(
            self.models.estimator.predictor_,
            rows.values,
            rows.y,
            background=self.explanations.background,
            seed=derive_seed(self.seed, 7),
            weights=rows.weights,
        )
