"""The keys of models, rankings, metrics and removals, and what readers see in their place.

A key that is not listed, such as the name of a user's own model or ranking, is shown as it is.
"""

from gandalf_explain.results.scores import METRIC_LABELS

_MODELS = {"gandalf": "GANDALF", "xgboost": "XGBoost", "naive": "Naive model"}
_METHODS = {
    "shapley": ("gandalf", "Shapley values"),
    "mask": ("gandalf", "masks"),
    "gradient_shap": ("gandalf", "GradientSHAP"),
    "deep_lift": ("gandalf", "DeepLIFT"),
    "xgboost_gain": ("xgboost", "gain"),
    "xgboost_total_gain": ("xgboost", "total gain"),
    "xgboost_weight": ("xgboost", "split count"),
    "xgboost_cover": ("xgboost", "cover"),
    "xgboost_shap": ("xgboost", "TreeSHAP"),
}
_METRICS = {
    **METRIC_LABELS,
    "mse": "mean squared error",
    "squared_error": "squared error",
    "predicted_mean": "mean prediction",
    "observed_mean": "observed",
    "calibration_gap": "predicted less observed",
    "selection_rate": "selection rate",
    "false_positive_rate": "false positive rate",
    "false_negative_rate": "false negative rate",
    "equalized_odds": "equalized odds",
}
_REMOVALS = {
    "gaussian": "Gaussian noise",
    "marginal": "values from other rows",
    "conditional": "values drawn given the remaining columns",
}


def ranking_key(model: str, method: str) -> str:
    """The name of a model's ranking in the results. GANDALF's rankings have no prefix."""
    return method if model == "gandalf" else f"{model}_{method}"


def model_label(model: str) -> str:
    return _MODELS.get(model, model)


def _parts(ranking: str) -> tuple[str | None, str]:
    if is_shapley(ranking) and ranking not in _METHODS:
        return ranking.removesuffix("_shapley"), _METHODS["shapley"][1]
    return _METHODS.get(ranking, (None, ranking))


def is_shapley(ranking: str) -> bool:
    return ranking == "shapley" or ranking.endswith("_shapley")


def model_of(ranking: str) -> str | None:
    """The key of the model that a ranking describes; None for a user's own."""
    return _parts(ranking)[0]


def method_label(ranking: str) -> str:
    """A ranking's name without its model's: "masks", "TreeSHAP"."""
    return _parts(ranking)[1]


def ranking_label(ranking: str) -> str:
    """A ranking's name with its model's: "GANDALF masks", "Shapley values of mine"."""
    model = model_of(ranking)
    if model is not None and model not in _MODELS:
        return f"{method_label(ranking)} of {model}"
    return f"{model_label(model)} {method_label(ranking)}" if model else ranking


def metric_label(metric: str) -> str:
    """A metric's name as it stands inside a sentence."""
    return _METRICS.get(metric, metric)


def removal_label(removal: str) -> str:
    """What replaces a removed column; it completes "replaced by"."""
    return _REMOVALS.get(removal, removal)


def capitalised(label: str) -> str:
    """The label at the start of a sentence. Unlike `str.capitalize`, it keeps "ROC AUC"."""
    return label[:1].upper() + label[1:]
