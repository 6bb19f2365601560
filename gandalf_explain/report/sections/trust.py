"""The evidence on whether the rankings can be believed."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import combinations, permutations

import numpy as np
import pandas as pd

from gandalf_explain import plots
from gandalf_explain.core.errors import counted
from gandalf_explain.report.results import Results
from gandalf_explain.report.sections.section import Exhibit, Section, Table, attributes, stacked
from gandalf_explain.report.words import decimals, joined, percent, quoted
from gandalf_explain.results.attributions import StageMasks, StageSplit
from gandalf_explain.results.faithfulness import AblationCurves, NdcgEntry
from gandalf_explain.results.labels import (
    method_label,
    metric_label,
    model_label,
    ranking_label,
    removal_label,
)

_MAX_MEMBERS = 8
_ONE_COLUMN = "With one column there is no order to test."

CRITERION_TITLES = {
    "signal": "Has the model learned anything?",
    "ndcg": "Do the masks pick the columns that it uses?",
    "coverage": "Do they include every leading column?",
    "ablation": "Does removing their top columns hurt?",
    "members": "Do separately trained members agree?",
    "chance": "Is luck ruled out?",
}

_CUT_OFF = 5
# The gaps keep sampling error near a threshold from being reported as a disagreement.
_BEATS_CHANCE = 0.05
_FAILS_CHANCE = 0.15
_CLEAR_LEAD = 0.1

Label = Callable[[str], str]
_ByRemoval = dict[str, AblationCurves]


def ablation(results: Results) -> list[Exhibit]:
    sets: dict[tuple[str, str, str], list[AblationCurves]] = {}
    for curves in results.ablation:
        sets.setdefault((curves.removal, curves.model, curves.metric), []).append(curves)
    several_removals = len({removal for removal, _, _ in sets}) > 1
    return [_ablation(drawn, several_removals) for drawn in sets.values()]


def _ablation(drawn: list[AblationCurves], name_removal: bool) -> Exhibit:
    first = drawn[0]
    model, metric = model_label(first.model), metric_label(first.metric)
    return Exhibit(
        name=f"ablation_{first.model}_{first.removal}_{first.metric}",
        title=f"What happens to {model}'s {metric} when columns are taken away",
        reading=f"One after another, {model}'s columns are replaced by "
        f"{removal_label(first.removal)}. With a true ranking, {metric} gets worse quickly when "
        "the most important go first (MoRF), and slowly when the least important go first (LeRF). "
        "So a wide gap between the two lines is good.",
        finding=_ablation_finding(drawn, f"{model}'s {metric}"),
        tables=("ablation", "ablation_areas"),
        draw=partial(plots.morf_lerf, drawn),
        option=f"{model}, {metric}" + (f", {first.removal} removal" if name_removal else ""),
    )


def _ablation_finding(drawn: list[AblationCurves], score: str) -> str:
    if len(drawn[0].order) < 2:
        return _ONE_COLUMN
    widest = max(drawn, key=lambda curves: curves.area)
    gap = f"The gap in {score} is widest for {ranking_label(widest.ranking)}. " * (widest.area > 0)
    outcomes = {ranking_label(curves.ranking): curves.beats_random for curves in drawn}
    failed = [name for name, passed in outcomes.items() if not passed]
    if None in outcomes.values():
        return f"{gap}No random orders were measured to compare with."
    if len(failed) == len(drawn):
        return f"{gap}A test against random orders confirms no ranking."
    exceptions = f" except {joined(failed)}" if failed else ""
    return f"{gap}A test against random orders confirms every ranking{exceptions}."


def ndcg(results: Results) -> list[Exhibit]:
    if not results.ndcg.entries:
        return []
    return [
        Exhibit(
            name="ndcg",
            title="Do the models' built-in rankings match what they really use?",
            reading="NDCG scores how well a ranking finds the top K columns of a reference, from "
            "0 to 1. A random order also scores above 0, so compare each line with the chance "
            "level. A high score means agreement, not truth.",
            finding=_ndcg_finding(results),
            tables=("ndcg",),
            draw=partial(plots.ndcg_curves, results.ndcg),
        )
    ]


def _ndcg_finding(results: Results) -> str:
    if len(results.ranked()) < 2:
        return _ONE_COLUMN
    pairs = [(model.ranking, model.built_in[0]) for model in results.models if model.built_in]
    scored = [results.ndcg.at(*pair, _CUT_OFF) for pair in pairs if results.ndcg.curve(*pair)]
    return " ".join(map(_agreement, scored or results.ndcg.entries[:1]))


def _agreement(entry: NdcgEntry) -> str:
    reference = ranking_label(entry.reference)
    if entry.value is None or entry.chance_upper is None:
        return f"No column has any weight in {reference}, so agreement is undefined."
    beats = "beats" if entry.value > entry.chance_upper else "does not clearly beat"
    scores = f"{decimals(entry.value)} against {decimals(entry.chance)}"
    return (
        f"At finding the top {entry.k} of {reference}, ranking by {method_label(entry.candidate)} "
        f"{beats} chance ({scores})."
    )


def stages(results: Results) -> list[Exhibit]:
    if (masks := results.masks) is None:
        return []
    split = results.stage_splits.get("gradient_shap")
    members = range(1, min(len(masks), _MAX_MEMBERS) + 1)
    return [_stages(results, masks, split, member) for member in members]


def _stages(results: Results, masks: StageMasks, split: StageSplit | None, member: int) -> Exhibit:
    reading = (
        f"GANDALF works in {counted(masks.shape[1], 'stage')}, each with a mask that weights the "
        "columns; a stronger colour is a larger weight."
    )
    if split is not None:
        reading += (
            " The second heatmap shows how much of each column the stage really uses. If the "
            "masks are faithful, the two look alike."
        )
    plot = (
        partial(plots.stage_comparison, masks, split)
        if split
        else partial(plots.stage_heatmap, masks)
    )
    return Exhibit(
        name=f"stages_member_{member}",
        title="What each stage looks at" + (", and what it really uses" if split else ""),
        reading=reading + (" Columns known to matter are outlined." if results.informative else ""),
        finding=_stages_finding(masks, split, member),
        tables=("masks", "stage_split"),
        draw=partial(plot, member=member, informative=results.informative),
        option=f"Member {member}",
    )


def _stages_finding(masks: StageMasks, split: StageSplit | None, member: int) -> str:
    totals = masks.totals[member - 1]
    whose = f"member {member}'s" if len(masks) > 1 else "the"
    finding = (
        f"The largest share of {whose} masks, {percent(float(totals.max()))}, goes to "
        f"{quoted(masks.columns[int(totals.argmax())])}."
    )
    if split is None or not split.by_stage[member - 1].any():
        return finding
    used = split.columns[int(np.argmax(split.by_stage[member - 1].sum(axis=0)))]
    return (
        f"{finding} The stages draw most on {quoted(used)}. In the whole model, "
        f"{percent(split.masked_share)} of the attribution passes through a mask."
    )


def removal_sentence(curves: Iterable[AblationCurves], model: str, label: Label = str) -> str:
    """One sentence on whether the removals agree about a model's rankings, named by `label`.

    They disagree when a ranking beats random orders under one and clearly fails to under another,
    or when two rankings clearly swap places. Empty with fewer than two removals.
    """
    rankings: dict[str, _ByRemoval] = {}
    for curve in curves:
        if curve.model == model and curve.metric != "accuracy":
            rankings.setdefault(label(curve.ranking), {})[curve.removal] = curve
    compared = {name: own for name, own in rankings.items() if len(own) > 1}
    if not compared:
        return ""
    if changes := _chance_changes(compared) or _swaps(compared):
        return f"The conclusion depends on the removal: {'; '.join(changes[:3])}."
    *others, last = dict.fromkeys(removal for own in compared.values() for removal in own)
    return (
        f"The conclusion does not depend on the removal: across {', '.join(others)} and {last} "
        "removal, no ranking clearly changes its standing against random orders or the others."
    )


def _chance_changes(rankings: dict[str, _ByRemoval]) -> list[str]:
    changes = []
    for name, own in rankings.items():
        p_values = {kind: curve.p_value for kind, curve in own.items() if curve.p_value is not None}
        passed = [kind for kind, p in p_values.items() if p <= _BEATS_CHANCE]
        failed = [kind for kind, p in p_values.items() if p > _FAILS_CHANCE]
        if passed and failed:
            changes.append(
                f"{name} beats random orders under {' and '.join(passed)} removal, but not under "
                f"{' or '.join(failed)} removal"
            )
    return changes


def _swaps(rankings: dict[str, _ByRemoval]) -> list[str]:
    swaps = {}
    for (name, own), (rival, theirs) in combinations(rankings.items(), 2):
        for here, there in permutations([removal for removal in own if removal in theirs], 2):
            if _leads(own[here], theirs[here]) and _leads(theirs[there], own[there]):
                swaps[name, rival] = (
                    f"{name} does better than {rival} under {here} removal, but worse under "
                    f"{there} removal"
                )
    return list(swaps.values())


def _leads(first: AblationCurves, second: AblationCurves) -> bool:
    return first.area > 0 and first.area - second.area > _CLEAR_LEAD * first.area


def distances(results: Results) -> pd.DataFrame:
    """How far each gradient method is from its model's Shapley values, row by row and in shares."""
    rows = [
        (key, summary.distance, (results.shares(key) - results.shares(model.ranking)).abs().sum())
        for model in results.models
        for key in model.attributions
        if (summary := results.attribution_summaries.get(key)) and summary.distance is not None
    ]
    return pd.DataFrame(rows, columns=["ranking", "row_distance", "share_distance"])


def _tables(results: Results) -> list[Table]:
    splits = [split.frame().assign(method=name) for name, split in results.stage_splits.items()]
    areas = attributes(results.ablation, "model", "ranking", "removal", "metric", "area", "p_value")
    return [
        Table("verdict", "Evidence on the masks", results.verdict.frame()),
        Table("checks", "Every check", attributes(results.checks, "id", "status", "message")),
        Table("ndcg", "Agreement between rankings", results.ndcg.frame()),
        Table("distances", "Distance of each method from Shapley values", distances(results)),
        Table("ablation", "Scores as columns are removed", stacked(results.ablation)),
        Table("ablation_areas", "Area between each pair of removal curves", areas),
        Table("masks", "Masks by member and stage", stacked([results.masks])),
        Table(
            "stage_split",
            "Attribution by member, stage and path",
            pd.concat(splits) if splits else None,
        ),
    ]


SECTION = Section(
    "trust",
    "Can it be believed?",
    lambda r: {"ablation": ablation(r), "ndcg": ndcg(r), "stages": stages(r)},
    _tables,
    lambda r: {
        "criterion_titles": CRITERION_TITLES,
        "distances": distances(r),
        "removal_note": removal_sentence(r.ablation, r.primary.name, ranking_label),
    },
)
