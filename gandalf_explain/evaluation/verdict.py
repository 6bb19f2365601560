"""Whether a model's masks can be believed as a ranking of its columns."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gandalf_explain.evaluation.uncertainty import TOP_K, member_agreement
from gandalf_explain.results.attributions import StageMasks
from gandalf_explain.results.checks import Criterion, Verdict
from gandalf_explain.results.faithfulness import AblationCurves, NdcgEntry, NdcgTable
from gandalf_explain.results.labels import method_label
from gandalf_explain.results.run import DEFAULT_MODELS, ModelSummary
from gandalf_explain.results.scores import METRIC_LABELS, Scores

# Chosen on synthetic tables only; analyses/verdict_calibration.py measures what they give.
MIN_NDCG = 0.8
MIN_COVERAGE = 0.85
LEADING_SHARE = 0.9
MIN_AREA_SHARE = 0.5
MAX_P_VALUE = 0.1
REPLICATING_MEMBERS = 3
REPLICATING_AGREEMENT = 0.9

_SUGGESTION = ", or train with --masking all, whose masks decide which columns the model sees"


def judge_masks(
    scores: Scores,
    masks: StageMasks,
    reference: pd.Series,
    ndcg: NdcgTable,
    ablation: Sequence[AblationCurves],
    models: Sequence[ModelSummary] = DEFAULT_MODELS,
) -> Verdict:
    """Judge the masks against `reference`, their model's main ranking, and against ablation."""
    model = models[0]
    entry = ndcg.at(model.ranking, "mask", TOP_K)
    curves = _curves(ablation, model.name, "mask", scores.decision_metric)
    best = _curves(ablation, model.name, model.ranking, scores.decision_metric)
    agreement = member_agreement(masks.totals)
    criteria = (
        _signal(scores, model.name),
        _ndcg(entry),
        _coverage(masks.importance(), reference),
        _ablation(curves, best),
        _members(len(masks), agreement),
        _chance(entry, curves, len(masks), agreement),
    )
    by_id = {criterion.id: criterion for criterion in criteria}
    if not by_id["signal"].passed:
        return _no_signal(scores, models, criteria)
    status = _status(by_id)
    ranking = "mask" if status == "supported" else model.ranking
    return Verdict(status, _sentence(status, by_id, masks), ranking, criteria)


def _status(criteria: dict[str, Criterion]) -> str:
    if all(criterion.passed is not False for criterion in criteria.values()):
        return "supported"
    right_columns = criteria["ndcg"].passed and criteria["coverage"].passed
    close = right_columns and criteria["ablation"].value != 0
    return "weak" if close or criteria["chance"].passed else "unsupported"


def _curves(
    ablation: Sequence[AblationCurves], model: str, ranking: str, metric: str
) -> AblationCurves:
    """A model's curves for a ranking, under the first removal that was measured."""
    wanted = (model, ranking, metric)
    return next(one for one in ablation if (one.model, one.ranking, one.metric) == wanted)


def _signal(scores: Scores, model: str) -> Criterion:
    metric = scores.decision_metric
    ours, naive = (scores.interval(each, metric).value for each in (model, "naive"))
    least = scores.advantage(model, "naive").low
    finding = (
        f"{METRIC_LABELS[metric]} is {ours:.3f} against the naive model's {naive:.3f} on "
        f"{scores.rows:,} held-out rows"
    )
    passed = scores.beats_naive(model)
    if scores.one_class:
        finding += ", which are all of one class"
    if passed and not least > 0:
        finding += f", but ROC AUC is {scores.interval(model, 'roc_auc').value:.2f}"
    return Criterion("signal", passed, None if math.isnan(least) else least, 0.0, finding)


def _ndcg(entry: NdcgEntry) -> Criterion:
    if entry.value is None:
        return Criterion("ndcg", False, None, MIN_NDCG, "GradientSHAP is zero for every column")
    finding = (
        f"NDCG@{entry.k} against GradientSHAP is {entry.value:.2f} where chance gives "
        f"{entry.chance:.2f}"
    )
    return Criterion("ndcg", entry.value >= MIN_NDCG, entry.value, MIN_NDCG, finding)


def _coverage(mask: pd.Series, reference: pd.Series) -> Criterion:
    """NDCG discounts later places, so it barely notices one leading column that is left out."""
    held = reference.sort_values(ascending=False).cumsum().to_numpy()
    if held[-1] <= 0:
        return Criterion("coverage", None, None, MIN_COVERAGE, "no column has any attribution")
    k = min(TOP_K, int(np.searchsorted(held, LEADING_SHARE * held[-1])) + 1)
    share = float(reference[mask.nlargest(k).index].sum() / held[k - 1])
    subject = f"top {k} columns hold" if k > 1 else "top column holds"
    finding = f"their {subject} {share:.0%} as much attribution as GradientSHAP's own"
    return Criterion("coverage", share >= MIN_COVERAGE, share, MIN_COVERAGE, finding)


def _ablation(curves: AblationCurves, best: AblationCurves) -> Criterion:
    if max(curves.area, best.area) <= 0:
        finding = "neither their order of removal nor GradientSHAP's matters to the score"
        return Criterion("ablation", None, None, MIN_AREA_SHARE, finding)
    share = max(0.0, curves.area / max(curves.area, best.area))
    finding = (
        f"removing columns in their order works {share:.0%} as well as in GradientSHAP's"
        if share < 1
        else "removing columns in their order works at least as well as in GradientSHAP's"
    )
    if share == 0:
        finding = "removing columns in their order works no better than in a random one"
    return Criterion("ablation", share >= MIN_AREA_SHARE, share, MIN_AREA_SHARE, finding)


def _members(members: int, agreement: float | None) -> Criterion:
    """Users see the members' mean. Below this correlation, most of its variance is seed noise."""
    if agreement is None:
        finding = "agreement between members needs two members and two columns"
        return Criterion("members", None, None, None, finding)
    least = 1 / (members + 1)
    finding = (
        f"the members' masks correlate at {'' if agreement >= least else 'only '}{agreement:.2f}"
    )
    return Criterion("members", agreement >= least, agreement, least, finding)


def _chance(
    entry: NdcgEntry, curves: AblationCurves, members: int, agreement: float | None
) -> Criterion:
    """Luck is ruled out by random orders or, where those are too few, by independent members."""
    p_value = max(1.0 if p is None else p for p in (entry.p_value, curves.p_value))
    replicated = (
        members >= REPLICATING_MEMBERS
        and (agreement or 0) >= REPLICATING_AGREEMENT
        and (entry.value or 0) >= MIN_NDCG
    )
    share = f"{p_value:.0%}" if p_value >= 0.01 else "under 1%"
    finding = f"{share} of random orders do as well in NDCG or in removal"
    if replicated and p_value > MAX_P_VALUE:
        finding += f", but {members} members found the same order on their own"
    return Criterion("chance", p_value <= MAX_P_VALUE or replicated, p_value, MAX_P_VALUE, finding)


def _no_signal(
    scores: Scores, models: Sequence[ModelSummary], criteria: tuple[Criterion, ...]
) -> Verdict:
    if scores.one_class:
        message = (
            f"All {scores.rows:,} held-out rows are of one class, so they cannot show that a model "
            "tells classes apart, and no ranking is confirmed. Hold out rows of every class."
        )
        return Verdict("no_signal", message, None, criteria)
    opening = (
        f"{models[0].label} does not beat the naive model beyond sampling error "
        f"({criteria[0].finding}), so "
    )
    for other in models[1:]:
        if other.name in scores.models and scores.beats_naive(other.name):
            advice = (
                f"its rankings say nothing about the target; {other.label} does, so use its "
                f"{method_label(other.ranking)}."
            )
            return Verdict("no_signal", opening + advice, other.ranking, criteria)
    advice = "no ranking of the columns should be believed."
    return Verdict("no_signal", opening + advice, None, criteria)


def _sentence(status: str, criteria: dict[str, Criterion], masks: StageMasks) -> str:
    if len(masks.columns) == 1:
        return "With one column the masks have nothing to rank; use GradientSHAP for its effect."
    if status == "supported":
        shown = [criteria[name] for name in ("ndcg", "ablation", "members")]
        evidence = _in_words([one.finding for one in shown if one.passed])
        return f"The masks can be believed here: {evidence}, so you can rank columns by them."
    failed = [one.finding for one in criteria.values() if one.passed is False and one.id != "ndcg"]
    ndcg = criteria["ndcg"]
    evidence = _in_words([ndcg.finding, *failed[:2]])
    if ndcg.passed:
        evidence = f"{ndcg.finding}, but {_in_words(failed[:2])}"
    opening = "are only a rough guide" if status == "weak" else "do not show what the model uses"
    suggestion = _SUGGESTION if masks.masking == "gates" else ""
    return f"The masks {opening} here: {evidence}, so rank columns by GradientSHAP{suggestion}."


def _in_words(clauses: Sequence[str]) -> str:
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
