"""The marks of each figure carry the result's numbers, under the right names."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_rgba
from numpy.testing import assert_allclose

from gandalf_explain import plots
from gandalf_explain.core.errors import InputError
from gandalf_explain.plots.style import LOW_TO_HIGH
from gandalf_explain.results.faithfulness import NdcgEntry, NdcgTable
from tests.plots import examples
from tests.plots.examples import PLAIN

MANY = tuple(f"x{at}" for at in range(40))
CLASSES = ("a", "b", "c", "d", "e")


def labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def cells(ax, mesh=0):
    return ax.collections[mesh].get_array()


def widths(ax, series=0):
    return [bar.get_width() for bar in ax.containers[series]]


def has_line(ax, y):
    drawn = (np.asarray(line.get_ydata(), dtype=float) for line in ax.lines)
    return any(line.shape == np.shape(y) and np.allclose(line, y, equal_nan=True) for line in drawn)


def test_heatmap_shows_one_member_and_its_own_total():
    masks = examples.masks()
    ax = plots.stage_heatmap(masks, member=2)
    assert labels(ax.xaxis) == list(PLAIN)
    assert_allclose(cells(ax).filled(0), masks.values[1])
    assert_allclose(cells(ax, 1)[0], masks.values[1].sum(axis=0) / 3)
    assert (cells(ax).mask == (masks.values[1] == 0)).all()


def test_heatmap_outlines_an_informative_column_that_the_masks_miss():
    masks = examples.masks(MANY)
    ax = plots.stage_heatmap(masks, informative=["x39"], top=5)
    [outline] = ax.patches
    shown = labels(ax.xaxis)
    assert (shown[int(outline.get_x())], outline.get_width()) == ("x39", 1)
    assert_allclose(cells(ax).filled(0), masks.values[0][:, [MANY.index(name) for name in shown]])


def test_split_rows_match_their_stage_and_path():
    split = examples.split()
    ax = plots.stage_split_heatmap(split)
    rows = dict(zip(labels(ax.yaxis), cells(ax) * split.by_entry[0].sum(), strict=False))
    for name, entry in {"Start": 0, "Gates 2": 3, "Candidate 1": 2, "Candidate 3": 6}.items():
        assert_allclose(rows[name], split.by_entry[0, entry])
    by_stage = cells(plots.stage_split_heatmap(split, by="stage"))
    assert_allclose(by_stage, split.by_stage[0] / split.by_stage[0].sum())


def test_comparison_shows_a_column_that_only_the_attribution_finds():
    split = examples.split(MANY)
    split.by_entry[:, :, 30] = 5
    figure = plots.stage_comparison(examples.masks(MANY), split, top=4)
    assert {"x0", "x30"} <= set(labels(figure.axes[1].xaxis))


def test_importances_are_matched_by_name_and_drawn_as_shares():
    ours = pd.Series({"a": 1.0, "b": 3.0, "c": 0.0})
    theirs = pd.Series({"c": 60.0, "a": 40.0})
    ax = plots.importance_bars({"mine": theirs, "gradient_shap": ours})
    assert labels(ax.yaxis) == ["b", "a", "c"]
    assert_allclose(widths(ax, 0), [0.75, 0.25, 0])
    assert_allclose(widths(ax, 1), [np.nan, 0.4, 0.6])


def test_a_column_that_leads_only_another_ranking_is_shown():
    first = pd.Series(examples.falling(40), MANY)
    ax = plots.importance_bars({"gradient_shap": first, "xgboost_gain": 1 / first}, top=5)
    assert labels(ax.yaxis) == ["x0", "x1", "x2", "x3", "x39"]


def test_intervals_and_members_are_on_the_scale_of_their_bars():
    ax = plots.importance_bars(examples.importance(), uncertainty=examples.uncertainty())
    bars = np.array(widths(ax))
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(ends, np.outer(bars, [0.9, 1.1]))
    [members] = [line for line in ax.lines if line.get_marker() == "o"]
    assert_allclose(members.get_xdata(), np.outer([0.7, 1.1, 1.2], bars).ravel())


def test_a_ranking_of_zeros_draws_empty_bars():
    assert widths(plots.importance_bars(pd.Series(0.0, ["a", "b"]))) == [0, 0]


def test_beeswarm_draws_the_named_class_though_classes_and_columns_are_as_many():
    attributions = examples.attributions(classes=CLASSES)
    ax = plots.beeswarm(attributions, class_name="e", top=1)
    dots = ax.collections[0]
    pushes = np.asarray(dots.get_offsets()[:, 0])
    assert labels(ax.yaxis) == ["age"]
    assert "class e" in ax.get_xlabel()
    assert_allclose(np.sort(pushes), np.sort(attributions.values[:, 0, 4]))
    assert to_rgba(dots.get_facecolors()[pushes.argmax()]) == LOW_TO_HIGH(1.0)


def test_beeswarm_names_the_level_at_each_end_and_caps_its_dots():
    ax = plots.beeswarm(examples.attributions(rows=2000))
    left, right = sorted(ax.texts, key=lambda text: text.get_position()[0])
    assert (left.get_text().strip(), right.get_text().strip()) == ("$a$", "都市")
    assert len(ax.collections[0].get_offsets()) == 600 * len(PLAIN)


def test_attribution_by_value_pairs_each_cell_with_its_row_and_keeps_empty_cells():
    attributions = examples.attributions()
    ax = plots.attribution_by_value(attributions, "income")
    present, empty = ax.lines[:2]
    assert_allclose(present.get_ydata(), (np.log(present.get_xdata()) - 5) / 2 / 3)
    assert len(empty.get_ydata()) == attributions.data["income"].isna().sum()
    assert ax.get_xscale() == "symlog"
    assert plots.attribution_by_value(attributions, "age").get_xscale() == "linear"


def test_ndcg_draws_each_ranking_and_chance():
    [ax] = plots.ndcg_curves(examples.ndcg(), references=["deep_lift"]).axes
    assert labels(ax.xaxis) == ["1", "5", "10"]
    assert all(has_line(ax, y) for y in ([0.81, 0.85, 0.9], [0.71, 0.75, 0.8], [0.04, 0.2, 0.4]))


def test_undefined_ndcg_is_said_and_not_drawn_as_zero():
    [ax] = plots.ndcg_curves(NdcgTable((NdcgEntry("deep_lift", "mask", 1, *[None] * 4),))).axes
    assert ax.texts[0].get_text().startswith("Undefined")
    assert all(np.isnan(line.get_ydata()).all() for line in ax.lines)


def test_morf_and_lerf_have_the_colours_of_their_keys():
    curves = examples.ablation()
    figure = plots.morf_lerf(curves)
    drawn = {line.get_color(): line.get_ydata() for line in figure.axes[0].lines}
    [legend] = figure.legends
    for text, key in zip(legend.get_texts(), legend.get_lines(), strict=False):
        assert_allclose(
            drawn[key.get_color()], curves.morf if "MoRF" in text.get_text() else curves.lerf
        )
    assert len(figure.axes[0].collections) == 1
    assert not plots.morf_lerf(examples.ablation(orders=0)).axes[0].collections


def test_training_curve_marks_the_kept_epochs_with_or_without_validation():
    history = examples.history()
    kept = plots.training_curve(history).lines[-1]
    assert_allclose(kept.get_ydata(), np.nanmin(history.validation, axis=1))
    unvalidated = replace(history, validation=history.validation * np.nan, best_epochs=(12, 10))
    assert has_line(plots.training_curve(unvalidated), np.nanmin(history.train, axis=1))


def test_effects_stand_at_the_columns_own_values_for_the_named_class():
    effect = examples.effect(classes=CLASSES)
    [ax] = plots.effect_curve(effect, class_name="b").axes
    assert_allclose(ax.lines[0].get_xdata(), effect.axis.points)
    assert all(has_line(ax, curve[:, 1]) for curve in effect.values.values())
    dated = plots.effect_curve(examples.effect(kind="date")).axes[0]
    assert dated.lines[0].get_xdata()[0] == np.datetime64("2020-01-01")


def test_levels_keep_their_effects_when_sorted():
    effect = examples.effect(kind="categorical")
    [ax] = plots.effect_curve(effect).axes
    drawn = dict(zip(labels(ax.yaxis), widths(ax), strict=True))
    expected = {"a<x (30 rows)": -1, "weight[kg] (20 rows)": -0.2, "empty cell (12 rows)": 0.4}
    assert {name: drawn[name] for name in expected} == pytest.approx(expected)
    panels = plots.effect_curve(examples.effect(kind="categorical", classes=CLASSES)).axes
    assert [panel.get_title() for panel in panels] == ["GANDALF", "XGBoost"]


def test_interactions_rank_by_strength():
    ax = plots.interaction_ranking(examples.interactions(), top=2)
    assert labels(ax.yaxis) == ["age × plan", "age × income"]
    assert_allclose([widths(ax, 0), widths(ax, 1)], [[1, 0.5], [0.8, 0.4]])


def test_surface_puts_the_first_column_across_and_hides_cells_without_rows():
    interactions = examples.interactions(classes=CLASSES)
    ax = plots.interaction_surface(interactions).axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("age", "plan")
    assert cells(ax)[2, 1] == interactions.surface.values["gandalf"][1, 2, -1]
    assert np.argwhere(cells(ax).mask).tolist() == [[5, 0]]


def test_waterfalls_run_from_the_base_to_the_output():
    row = examples.row()
    for ax, path in zip(plots.waterfall(row).axes, row.waterfalls.values(), strict=True):
        bars = ax.containers[0]
        assert_allclose(widths(ax)[:5], path.contributions)
        assert bars[0].get_x() == pytest.approx(path.base)
        assert bars[-1].get_x() + bars[-1].get_width() == pytest.approx(path.output)


def test_class_curves_carry_their_tables():
    scores = examples.class_scores()
    for plot, table, y in [
        (plots.roc_curves, scores.classification.roc, "true_positive_rate"),
        (plots.precision_recall_curves, scores.classification.precision_recall, "precision"),
        (plots.calibration_curves, scores.classification.calibration, "observed"),
    ]:
        [ax] = plot(scores).axes
        assert all(has_line(ax, own[y]) for _, own in table.groupby("model"))


def test_confusion_has_actual_classes_as_rows_in_the_targets_order():
    ax = plots.confusion_matrix(examples.class_scores(("yes", "no"))).axes[0]
    assert labels(ax.yaxis) == ["yes", "no"]
    assert [text.get_text() for text in ax.texts] == ["500", "1", "10", "500"]


@pytest.mark.parametrize("scale", [1e-4, 1e9])
def test_ticks_read_as_their_own_values_at_any_scale(scale):
    axis = plots.residuals(examples.number_scores(scale)).axes[0].xaxis
    read = [float(t.replace("−", "-").replace("B", "e9").replace("M", "e6")) for t in labels(axis)]
    assert_allclose(read, axis.get_majorticklocs(), atol=1e-9 * scale)


def test_a_group_stands_above_its_columns():
    importance, loss = plots.correlated_groups(examples.groups()).axes
    assert labels(importance.yaxis)[:4] == ["Group 1: 3 columns", "age", "plan", "income"]
    assert_allclose(widths(importance)[:4], [2, 1, 1 / 2, 1 / 3])
    assert_allclose(widths(loss)[:2], [0.3, 0.01])


def test_a_small_but_significant_column_is_not_crowded_out():
    tests = examples.tests_of_columns(MANY)
    tests.q_values[30] = 0.01
    ax = plots.column_tests(tests, top=4)
    assert labels(ax.yaxis) == ["x0", "x1", "x2", "x30"]
    assert list(ax.lines[0].get_ydata()) == [0, 1, 3]


def test_tuning_figures_carry_the_best_so_far_and_the_shares():
    tuning = examples.tuning()
    assert has_line(plots.tuning_convergence(tuning), tuning.best_so_far())
    ax = plots.tuning_importance(tuning).axes[0]
    assert dict(zip(labels(ax.yaxis), widths(ax), strict=True)) == tuning.importance["gandalf"]


def test_given_axes_are_used_and_no_figure_opens():
    figure, (one, divided, left, right) = pyplot.subplots(1, 4)
    assert plots.stage_heatmap(examples.masks(), ax=one) is one
    assert plots.waterfall(examples.row(), ax=divided) is figure
    assert plots.residuals(examples.number_scores(), ax=[left, right]) is figure
    figure.canvas.draw()
    assert len(divided.child_axes) == 2
    assert right.get_xlabel() == "Predicted"
    assert pyplot.get_fignums() == [figure.number]
    with pytest.raises(InputError, match="2 panel"):
        plots.waterfall(examples.row(), ax=[one, left, right])


@pytest.mark.parametrize(
    ("plot", "result", "options", "message"),
    [
        (plots.stage_heatmap, examples.masks(), {"member": 0}, "from 1 to 2"),
        (plots.stage_heatmap, examples.masks(), {"informative": ["agee"]}, "Did you mean 'age'"),
        (plots.importance_bars, examples.importance(), {"rankings": ["masks"]}, "mean 'mask'"),
        (plots.importance_bars, examples.importance(), {"top": 0}, "1 or more"),
        (plots.beeswarm, examples.attributions(), {"class_name": "yes"}, "single output"),
        (plots.effect_curve, examples.effect(classes=CLASSES), {"class_name": 9}, "no class 9"),
        (plots.roc_curves, examples.number_scores(), {}, "belongs to classification"),
        (plots.residuals, examples.class_scores(), {}, "belong to regression"),
        (plots.morf_lerf, [], {}, "at least one"),
    ],
)
def test_mistakes_are_named_before_a_figure_opens(plot, result, options, message):
    with pytest.raises(InputError, match=message):
        plot(result, **options)
    assert not pyplot.get_fignums()


def test_a_column_of_zeros_and_ones_gets_bars_and_no_line():
    effect = examples.effect()
    axis = replace(effect.axis, points=np.arange(2.0), labels=("0", "1"), rows=np.array([9, 1]))
    values = {model: curve[[0, -1]] for model, curve in effect.values.items()}
    [ax] = plots.effect_curve(replace(effect, axis=axis, values=values, missing={})).axes
    assert (labels(ax.yaxis), widths(ax)) == (["1 (1 row)", "0 (9 rows)"], [1, -1])


def test_minor_rankings_are_drawn_only_when_named():
    table = examples.ndcg(candidates=("mask", "xgboost_cover"))
    cover = [0.71, 0.75, 0.8]
    assert not has_line(plots.ndcg_curves(table).axes[0], cover)
    assert has_line(plots.ndcg_curves(table, rankings=["xgboost_cover"]).axes[0], cover)


def test_given_axes_do_not_read_names_as_maths_and_keep_a_panels_title():
    figure, (left, right) = pyplot.subplots(1, 2)
    plots.effect_curve(examples.effect("$\\frac$"), ax=left)
    plots.morf_lerf(examples.ablation("cost_$_per_$"), ax=right)
    figure.canvas.draw()
    assert left.get_xlabel() == "$\\frac$"
    assert right.get_title().startswith("cost_$_per_$")
