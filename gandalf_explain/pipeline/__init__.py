"""`explain`: from a table to a report."""

from collections.abc import Mapping
from typing import Any

from gandalf_explain.core import progress
from gandalf_explain.core.devices import Seed, resolve_device, resolve_seed
from gandalf_explain.core.errors import keeping_warnings
from gandalf_explain.data.synthetic import Truth
from gandalf_explain.pipeline.dataset import opening, prepare_dataset
from gandalf_explain.pipeline.measurements import (
    Measurements,
    check_truth,
    checked_rankings,
    explain_models,
)
from gandalf_explain.pipeline.models import ModelMaker
from gandalf_explain.pipeline.options import effort_named, sort_options
from gandalf_explain.pipeline.record import assemble
from gandalf_explain.report.report import Report


def explain(
    table: Any,
    target: str,
    *,
    test: Any = None,
    model: Any = None,
    baseline: Any = None,
    rankings: Mapping[str, Any] | None = None,
    truth: Truth | None = None,
    effort: str = "default",
    device: str = "auto",
    random_state: Seed = 0,
    verbose: bool = True,
    **options: Any,
) -> Report:
    """Train GANDALF and XGBoost on a table, explain both, and test the explanations.

    Parameters
    ----------
    table, target : a DataFrame or a path, and the name of the column to predict.
    test : held-out rows in a table of their own. Otherwise a fifth of `table` is held out.
    model : a fitted GANDALF or model file to explain, or an unfitted one whose settings to use.
    baseline : your own fitted XGBoost. A fitted model of either kind needs `test`, unless it
        comes from a report on this same table.
    rankings : importances of your own to score beside the others, as `{name: Series}`.
    truth : from `make_synthetic`, to score every ranking against what is known.
    effort : "quick", "default" or "thorough".
    device, random_state, verbose : as for the estimators.
    **options : any parameter of `GandalfClassifier`, any option of `read_table`, and:

        - `task`, `positive_class`: overrule what is inferred from the target.
        - `drop`, `columns`: columns to leave out, and kinds to overrule by name.
        - `test_share`, `group`, `time`: how much to hold out, and by which column.
        - `sample_weight`: a column's name, or one weight a row.
        - `rows`, `id_column`: rows to explain, by index label or by that column's values.
        - `tune`, `tune_journal`: trials for each model, and a file to resume them from.
        - `scheduler`: a Dask address or client that shares the training.
    """
    level, where, seed = effort_named(effort), resolve_device(device), resolve_seed(random_state)
    table_options, request = sort_options(model, baseline, options, where)
    step = progress.StepTimer()
    with progress.showing(verbose), keeping_warnings() as warned:
        with step("Reading the table"):
            dataset = prepare_dataset(table, str(target), test, table_options, request, seed)
            brought = checked_rankings(rankings, dataset.codebook)
            check_truth(truth, dataset.codebook)
        progress.announce(opening(dataset.summary))
        models = ModelMaker(dataset, request, level, where, seed).make(step)
        dataset, level = dataset.to(where), level.scaled_to(models.estimator.network_)
        with step("Explaining both models"):
            explanations = explain_models(dataset, models, brought, level, seed)
        measure = Measurements(dataset, models, explanations, level, seed)
        with step("Removing columns"):
            curves = measure.removal_curves()
        with step("Checking the explanations"):
            found = measure.trust(curves)
        with step("Finding effects and interactions"):
            found |= measure.behaviour()
        if level.column_tests:
            with step("Testing each column"):
                found["column_tests"] = measure.column_tests()
        return assemble(measure, found, truth, step, warned)
