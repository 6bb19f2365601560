"""Figures: one a function, a result in, Axes or a Figure out.

Without `ax` a function opens a pyplot figure, which shows and saves as any other. A figure with
one panel takes and returns Axes. One that can have several returns the Figure, and takes as `ax`
either one Axes for each panel or a single one to divide. Labels are fitted to the room that `ax`
has, and whatever the user has changed in rcParams overrules the theme.
"""

from gandalf_explain.plots.attributions import attribution_by_value, beeswarm, waterfall
from gandalf_explain.plots.effects import effect_curve, interaction_ranking, interaction_surface
from gandalf_explain.plots.faithfulness import morf_lerf, ndcg_curves
from gandalf_explain.plots.importance import column_tests, correlated_groups, importance_bars
from gandalf_explain.plots.later_rows import drift_bars, reason_bars, what_if_curves
from gandalf_explain.plots.refits import repeat_importance, repeat_scores, selection_curves
from gandalf_explain.plots.scores import (
    calibration_curves,
    confusion_matrix,
    precision_recall_curves,
    residuals,
    roc_curves,
)
from gandalf_explain.plots.segments import segment_calibration, segment_scores
from gandalf_explain.plots.stages import (
    stage_comparison,
    stage_curves,
    stage_heatmap,
    stage_split_heatmap,
)
from gandalf_explain.plots.training import training_curve, tuning_convergence, tuning_importance

__all__ = [
    "attribution_by_value",
    "beeswarm",
    "calibration_curves",
    "column_tests",
    "confusion_matrix",
    "correlated_groups",
    "drift_bars",
    "effect_curve",
    "importance_bars",
    "interaction_ranking",
    "interaction_surface",
    "morf_lerf",
    "ndcg_curves",
    "precision_recall_curves",
    "reason_bars",
    "repeat_importance",
    "repeat_scores",
    "residuals",
    "roc_curves",
    "segment_calibration",
    "segment_scores",
    "selection_curves",
    "stage_comparison",
    "stage_curves",
    "stage_heatmap",
    "stage_split_heatmap",
    "training_curve",
    "tuning_convergence",
    "tuning_importance",
    "waterfall",
    "what_if_curves",
]
