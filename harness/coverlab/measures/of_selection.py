"""The measures of criteria that choose a model, and of the candidates."""

import numpy as np

from coverlab.measures.definition import FOR_A_VALUE, Basis, Group, Table, Witness, measure
from coverlab.measures.monte_carlo import Measured, Terms, average, ratio, share
from coverlab.measures.sums import CandidateSums, ChoiceSums, IntervalSums

_FROM_LOSSES = (Witness("kl_risk", FOR_A_VALUE),)


def _expected(terms: Terms) -> Measured:
    """One infinite term shows for certain that their expectation is infinite."""
    value, mcse, used = average(terms)
    return Measured(value, np.where(np.isinf(value), 0.0, mcse), used)


def _share_choosing(sums: ChoiceSums, candidates: np.ndarray) -> Measured:
    return share(sums.choices[:, candidates].sum(1), sums.choices.sum(1))


@measure(
    Group.EACH_CHOICE | Group.EXTRA, "the share of replicates that choose a candidate", counts_events=True, headline=5
)
def selected(sums: ChoiceSums | IntervalSums) -> Measured:
    """[cell, candidate] for criteria. For inference after selection, the share that choose a model with the target."""
    if isinstance(sums, IntervalSums):
        return average(sums.extras)
    return share(sums.choices, sums.choices.sum(1, keepdims=True).repeat(sums.choices.shape[1], axis=1))


@measure(
    Group.RISK | Group.CANDIDATES,
    "the mean KL divergence from the truth of the chosen fit, summed over the rows",
    heavy_tails=_FROM_LOSSES,
    tables=Table.CRITERIA,
    column=5,
    figure=3,
)
def kl_risk(sums: ChoiceSums | CandidateSums) -> Measured:
    return _expected(sums.losses)


@measure(
    Group.RISK, "the mean smallest loss, over the KL risk", heavy_tails=_FROM_LOSSES, tables=Table.CRITERIA, column=6
)
def efficiency(sums: ChoiceSums) -> Measured:
    value, mcse, used = ratio(sums.with_least_losses.swapped())
    risk_is_infinite = np.isinf(sums.with_least_losses.first)
    return Measured(value, np.where(risk_is_infinite, 0.0, mcse), used)


@measure(
    Group.RISK | Group.CANDIDATES,
    "the squared error in the chosen fit's mean, summed over the rows",
    heavy_tails=(Witness("model_error", FOR_A_VALUE),),
    tables=Table.CRITERIA,
    column=7,
)
def model_error(sums: ChoiceSums | CandidateSums) -> Measured:
    return _expected(sums.model_errors)


@measure(
    Group.VERDICTS,
    "the share that choose the true model",
    counts_events=True,
    tables=Table.CRITERIA,
    column=1,
    headline=1,
)
def correct(sums: ChoiceSums) -> Measured:
    return _share_choosing(sums, sums.verdicts["correct"])


@measure(
    Group.VERDICTS,
    "the share that choose a model containing the true one and more",
    counts_events=True,
    tables=Table.CRITERIA,
    column=2,
)
def overfit(sums: ChoiceSums) -> Measured:
    return _share_choosing(sums, sums.verdicts["overfit"])


@measure(
    Group.VERDICTS,
    "the share that choose a model lacking part of the true one",
    counts_events=True,
    tables=Table.CRITERIA,
    column=3,
)
def underfit(sums: ChoiceSums) -> Measured:
    return _share_choosing(sums, sums.verdicts["underfit"])


@measure(
    Group.CLOSEST,
    "the share that choose the candidate nearest the truth in KL",
    counts_events=True,
    tables=Table.CRITERIA,
    column=4,
    headline=2,
)
def closest(sums: ChoiceSums) -> Measured:
    return _share_choosing(sums, sums.closest)


@measure(
    Group.CRITERIA,
    "the mean number of candidates that could not compete",
    counts_events=True,
    tables=Table.TROUBLES,
    column=3,
)
def failed_candidates(sums: ChoiceSums) -> Measured:
    return average(sums.barred_candidates)


@measure(
    Group.CRITERIA,
    "the mean number of candidates whose fit is separated",
    counts_events=True,
    tables=Table.TROUBLES,
    column=4,
)
def separated_candidates(sums: ChoiceSums) -> Measured:
    return average(sums.separated_candidates)


@measure(
    Group.CANDIDATES,
    "the maximised log-likelihood, less what the fit is expected to have on new rows",
    heavy_tails=_FROM_LOSSES,
    theory="trace",
    tables=Table.CANDIDATES,
    column=3,
    figure=4,
)
def optimism(sums: CandidateSums) -> Measured:
    return _expected(sums.halves.added())


@measure(
    Group.HALVES,
    "the maximised log-likelihood, less that at the pseudo-true value",
    heavy_tails=_FROM_LOSSES,
    tables=Table.CANDIDATES,
    column=1,
)
def optimism_gain(sums: CandidateSums) -> Measured:
    return _expected(sums.gains)


@measure(
    Group.HALVES,
    "the log-likelihood that the fit is expected to lose to the pseudo-true value on new rows",
    heavy_tails=_FROM_LOSSES,
    tables=Table.CANDIDATES,
    column=2,
)
def optimism_loss(sums: CandidateSums) -> Measured:
    return _expected(sums.shortfalls)


@measure(Group.CANDIDATES, "the share of a candidate's fits that are separated", counts_events=True)
def separated(sums: CandidateSums) -> Measured:
    return share(sums.separated, sums.attempted)


@measure(
    Group.CANDIDATES,
    "the number of parameters, which AIC takes the optimism to be",
    basis=Basis.THEORY,
    tables=Table.CANDIDATES,
    column=4,
)
def k(sums: CandidateSums) -> Measured:
    zeros = np.zeros(len(sums.parameters))
    return Measured(sums.parameters, mcse=zeros, used=zeros)


@measure(
    Group.CANDIDATES,
    "the optimism in large samples, tr(J inv(H))",
    basis=Basis.THEORY,
    tables=Table.CANDIDATES,
    column=5,
)
def trace(sums: CandidateSums) -> Measured:
    return Measured(sums.traces, sums.trace_errors, used=np.zeros(len(sums.traces)))
