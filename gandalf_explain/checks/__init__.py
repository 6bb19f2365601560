"""Checks on the table, the models and the attributions. `CHECKS` lists those that a report runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from gandalf_explain.checks.attributions import check_convergence, check_randomisation
from gandalf_explain.checks.evidence import Evidence
from gandalf_explain.checks.fit import check_baseline, check_imbalance, check_overfitting
from gandalf_explain.checks.identifier import check_identifier
from gandalf_explain.checks.leak import check_leak
from gandalf_explain.checks.repeats import check_repeated_rows
from gandalf_explain.results.checks import Check
from gandalf_explain.results.labels import model_label

__all__ = ["CHECKS", "Checker", "Evidence", "run_checks"]


@dataclass(frozen=True)
class Checker:
    """A check with the question that it asks, and the words that open its warning.

    In both, {model} stands for the primary model and {rival} for the best of the others.
    """

    run: Callable[[Evidence], Check]
    title: str
    lead: str = ""


CHECKS = [
    Checker(
        lambda e: check_leak(e.model.codebook, e.model.target, e.train, e.test, e.seed),
        "Does a column give the target away?",
        "The table seems to give the answer away",
    ),
    Checker(
        check_identifier,
        "Does an identifier carry the model?",
        "The model may be recognising rows, not patterns",
    ),
    Checker(
        lambda e: check_repeated_rows(e.model.target, e.train, e.test, e.seed),
        "Are held-out rows also training rows?",
        "The scores may be too good",
    ),
    Checker(
        lambda e: check_imbalance(e.model.target, e.train), "Is a class rare?", "A class is rare"
    ),
    Checker(
        check_overfitting, "Does {model} overfit?", "The model partly memorised its training rows"
    ),
    Checker(
        lambda e: check_baseline(e.scores),
        "Does {model} keep up with {rival}?",
        "{rival} is the better model here",
    ),
    Checker(
        lambda e: check_convergence(e.attributions),
        "Have the attributions converged?",
        "The explanations are imprecise",
    ),
    Checker(
        check_randomisation,
        "Do the attributions depend on what was learned?",
        "The explanations may not reflect what was learned",
    ),
]


def run_checks(evidence: Evidence) -> tuple[Check, ...]:
    """Every check but the verdict on the masks, in the order of `CHECKS`."""
    rival = evidence.scores.rival or "other models"
    names = {"model": model_label(evidence.name), "rival": model_label(rival)}
    return tuple(
        replace(
            each.run(evidence), title=each.title.format(**names), lead=each.lead.format(**names)
        )
        for each in CHECKS
    )
