"""How well the models predict, and how they were trained and tuned."""

from functools import partial

import numpy as np

from gandalf_explain import plots
from gandalf_explain.core.errors import counted
from gandalf_explain.plots.text import number
from gandalf_explain.report import words
from gandalf_explain.report.results import Results
from gandalf_explain.report.sections.section import Exhibit, Section, Table, stacked
from gandalf_explain.report.words import joined, percent, quoted
from gandalf_explain.results.labels import metric_label, model_label
from gandalf_explain.results.run import TrainingHistory, TuningResult
from gandalf_explain.results.scores import ClassDiagnostics, ResidualDiagnostics, Scores

METRIC_MEANINGS = {
    "accuracy": "Share of rows predicted right. Higher is better.",
    "balanced_accuracy": "Accuracy with every class counted equally. Higher is better.",
    "roc_auc": "How well rows are sorted by class: 0.5 is a coin toss, 1 is perfect.",
    "average_precision": "How pure the most confident picks are. Higher is better.",
    "log_loss": "Penalty for wrong probabilities. Lower is better.",
    "r2": "Share of the variation accounted for: 1 is perfect, 0 is like guessing the average.",
    "rmse": "Typical error, with large ones counted more. Lower is better.",
    "mae": "Average error. Lower is better.",
}

_NEGLIGIBLE_BIAS = 0.05  # of the average error


def diagnostics(results: Results) -> list[Exhibit]:
    scores = results.scores
    if scores.regression is not None:
        return [_residuals(scores, scores.regression)]
    if (tables := scores.classification) is None:
        return []
    if tables.roc.empty:  # the held-out rows are all of one class
        return [_confusion(scores, tables)]
    curves = [_roc(scores), _precision_recall(scores), _calibration(scores, tables)]
    return [_confusion(scores, tables), *curves]


def _each_model(scores: Scores, metric: str) -> str:
    values = {model: scores.interval(model, metric).value for model in scores.models}
    return joined(
        f"{words.score(metric, value)} for {'the naive model' if m == 'naive' else model_label(m)}"
        for m, value in values.items()
    )


def _over_classes(scores: Scores) -> str:
    return ", averaged over the classes," if len(scores.classes) > 2 else ""


def _confusion(scores: Scores, tables: ClassDiagnostics) -> Exhibit:
    model, label = scores.models[0], model_label(scores.models[0])
    cells = tables.confusion[tables.confusion["model"] == model]
    errors = cells[(cells["actual"] != cells["predicted"]) & (cells["rows"] > 0)]
    finding = f"{label} makes no mistake on the held-out rows."
    if not errors.empty:
        worst = errors.iloc[int(errors["rows"].to_numpy().argmax())]
        share = worst["rows"] / cells.loc[cells["actual"] == worst["actual"], "rows"].sum()
        finding = (
            f"{label}'s most common mistake is to predict {quoted(worst['predicted'])} when the "
            f"truth is {quoted(worst['actual'])}. That happens to {percent(share)} of those rows."
        )
    return Exhibit(
        name="confusion",
        title="Which classes get confused",
        reading="Each cell counts the held-out rows with one true class and one predicted class. "
        "The diagonal is right, and everything else is a mistake.",
        finding=finding,
        tables=("confusion",),
        draw=partial(plots.confusion_matrix, scores),
        option="Mistakes",
    )


def _roc(scores: Scores) -> Exhibit:
    return Exhibit(
        name="roc",
        title="Hits against false alarms (ROC curve)",
        reading="As a model flags more rows, it finds more true cases (up) and raises more false "
        "alarms (right). Nearer the top left corner is better, and the diagonal is guessing.",
        finding=f"The area under the curve{_over_classes(scores)} is "
        f"{_each_model(scores, 'roc_auc')}.",
        tables=("roc",),
        draw=partial(plots.roc_curves, scores),
        option="ROC curve",
    )


def _precision_recall(scores: Scores) -> Exhibit:
    return Exhibit(
        name="precision_recall",
        title="How many flagged rows are right (precision and recall)",
        reading="Going right, a model finds more of the true cases (recall). The height is the "
        "share of its flags that are right (precision). Higher is better.",
        finding=f"Average precision{_over_classes(scores)} is "
        f"{_each_model(scores, 'average_precision')}.",
        tables=("precision_recall",),
        draw=partial(plots.precision_recall_curves, scores),
        option="Precision and recall",
    )


def _calibration(scores: Scores, tables: ClassDiagnostics) -> Exhibit:
    gaps = {
        model: np.average((bins["predicted"] - bins["observed"]).abs(), weights=bins["rows"])
        for model, bins in tables.calibration.groupby("model", sort=False, observed=True)
        if model != "naive"
    }
    told = joined(f"{100 * gap:.1f} for {model_label(str(model))}" for model, gap in gaps.items())
    return Exhibit(
        name="calibration",
        title="Can the probabilities be taken at face value?",
        reading="Rows are grouped by their predicted probability. On the diagonal, what is given "
        "a 70% chance happens 70% of the time.",
        finding=f"The average gap between predicted and observed, in percentage points, is {told}.",
        tables=("calibration",),
        draw=partial(plots.calibration_curves, scores),
        option="Probabilities",
    )


def _residuals(scores: Scores, tables: ResidualDiagnostics) -> Exhibit:
    model, label = scores.models[0], model_label(scores.models[0])
    bins = tables.by_prediction[tables.by_prediction["model"] == model]
    bias = float(np.average(bins["residual"], weights=bins["rows"]))
    lean = f"run {number(abs(bias))} too {'low' if bias > 0 else 'high'}"
    if abs(bias) <= _NEGLIGIBLE_BIAS * scores.interval(model, "mae").value:
        lean = "lean neither high nor low"
    return Exhibit(
        name="residuals",
        title="How far off the predictions are",
        reading="A residual is the true value minus the prediction. Good ones bunch tightly "
        "around zero, for low and high predictions alike.",
        finding=f"The average error is {_each_model(scores, 'mae')}. Taken together, {label}'s "
        f"predictions {lean}.",
        tables=("residual_histogram", "residuals_by_prediction"),
        draw=partial(plots.residuals, scores),
    )


def training(results: Results) -> list[Exhibit]:
    history = results.history
    if history is None or not history.train.size:
        return []
    reading = "The loss is the model's error after each pass over the training rows (an epoch)."
    if not np.isnan(history.validation).all():
        reading += (
            " Once the validation loss stops falling, more training only memorises rows, so the "
            "best epoch is kept."
        )
    return [
        Exhibit(
            name="training",
            title="How training went",
            reading=reading,
            finding=_kept_epochs(history),
            tables=("training",),
            draw=partial(plots.training_curve, history),
        )
    ]


def _kept_epochs(history: TrainingHistory) -> str:
    epochs = int((~np.isnan(history.train)).sum(axis=1).max())
    first, last, members = min(history.best_epochs), max(history.best_epochs), len(history.train)
    who = "the model keeps" if members == 1 else f"the {members} members keep"
    kept = f"epoch {first}" if first == last else f"epochs between {first} and {last}"
    return f"Training ran for {counted(epochs, 'epoch')}, and {who} the weights of {kept}."


def tuning(results: Results) -> list[Exhibit]:
    search = results.tuning
    if search is None:
        return []
    convergence = Exhibit(
        name="tuning_convergence",
        title="The search for good settings",
        reading="Each dot is one set of settings, scored on validation rows, and the line is the "
        "best so far. The first trial holds the defaults.",
        finding=" ".join(_best_trial(search, model) for model in search.trials),
        tables=("tuning",),
        draw=partial(plots.tuning_convergence, search),
    )
    return [convergence, *([_setting_importance(search)] if search.importance else [])]


def _best_trial(search: TuningResult, model: str) -> str:
    trials = search.trials[model]
    if not any(trial.state == "complete" for trial in trials):
        return f"No trial of {model_label(model)} was completed."
    best, told = search.best_trial(model), partial(words.score, search.metric)
    against = f", against {told(trials[0].score)} for the defaults"
    return (
        f"{model_label(model)} did best in trial {best.number} of {len(trials)}, with "
        f"{metric_label(search.metric)} {told(best.score)}"
        f"{against if best is not trials[0] and trials[0].score is not None else ''}."
    )


def _setting_importance(search: TuningResult) -> Exhibit:
    tops = {
        m: max(of.items(), key=lambda item: item[1]) for m, of in search.importance.items() if of
    }
    return Exhibit(
        name="tuning_importance",
        title="Which settings made the difference",
        reading="A longer bar means that the setting explains more of the differences between "
        "trials. With few trials, this is a rough guide.",
        finding=" ".join(
            f"For {model_label(model)}, {setting} explains the most ({percent(share)})."
            for model, (setting, share) in tops.items()
        ),
        tables=("tuning_importance",),
        draw=partial(plots.tuning_importance, search),
    )


def _tables(results: Results) -> list[Table]:
    scores, search = results.scores, results.tuning
    tables = [
        Table("scores", "Held-out scores with intervals", scores.frame()),
        Table("score_differences", "Differences between the models' scores", scores.differences),
    ]
    if classes := scores.classification:
        tables += [
            Table("confusion", "True against predicted classes", classes.confusion),
            Table("roc", "ROC curves", classes.roc),
            Table("precision_recall", "Precision and recall curves", classes.precision_recall),
            Table("calibration", "Predicted against observed probabilities", classes.calibration),
        ]
    if errors := scores.regression:
        tables += [
            Table("residual_histogram", "Residuals, in bins", errors.histogram),
            Table("residuals_by_prediction", "Residuals against predictions", errors.by_prediction),
        ]
    settings = search.importance_frame() if search else None
    return [
        *tables,
        Table("training", "Loss by member and epoch", stacked([results.history])),
        Table("tuning", "Tuning trials", stacked([search])),
        Table("tuning_importance", "Importance of the tuned settings", settings),
    ]


SECTION = Section(
    "scores",
    "Scores",
    lambda r: {"diagnostics": diagnostics(r), "training": training(r), "tuning": tuning(r)},
    _tables,
    lambda _: {"metric_meanings": METRIC_MEANINGS},
)
