"""What the pages on agreement and on ablation call the models and rankings that they compare."""

from analyses.paper.publish.claims import NOT_IN_PAPER

EXPLAINED_MODELS = {
    "single": "One network, `gates`",
    "gates": "Four members, `gates`",
}
GAINS = {"xgboost_gain": "mean gain", "xgboost_total_gain": "total gain"}


def in_paper(model: str, words: str) -> str:
    """The paper explains one network, so its words apply to no other model."""
    return words if model == "single" else NOT_IN_PAPER
