"""Checks on the table, the models and the attributions, each under a stable id."""

from gandalf_explain.checks.attributions import check_convergence, check_randomisation
from gandalf_explain.checks.evidence import Evidence
from gandalf_explain.checks.fit import check_baseline, check_imbalance, check_overfitting
from gandalf_explain.checks.identifier import check_identifier
from gandalf_explain.checks.leak import check_leak
from gandalf_explain.checks.repeats import check_repeated_rows
from gandalf_explain.results.checks import Check

__all__ = ["Evidence", "run_checks"]


def run_checks(evidence: Evidence) -> tuple[Check, ...]:
    """Every check but the verdict on the masks, always in the same order."""
    model, train, test, seed = evidence.model, evidence.train, evidence.test, evidence.seed
    return (
        check_leak(model.codebook, model.target, train, test, seed),
        check_identifier(evidence),
        check_repeated_rows(model.target, train, test, seed),
        check_imbalance(model.target, train),
        check_overfitting(evidence),
        check_baseline(evidence.scores),
        check_convergence(evidence.attributions),
        check_randomisation(evidence),
    )
