"""Fisher's information, and the quadratic approximation to KL that it gives."""

from coverlab.errors import InputError
from coverlab.information.laws import Law, Member


def regular(law: Law) -> Member:
    """The law as a member of a family that has an information."""
    if not law.member or not law.member.distribution.information:
        raise InputError(
            "the Fisher information needs one member of a named family with a fixed support: not a mixture or a vector"
        )
    return law.member


def information(member: Member) -> dict[tuple[str, str], float]:
    """Of one observation, for each pair of parameters."""
    return {pair: entry.value for pair, entry in member.distribution.information_between(member.parameters).items()}


def quadratic(p: Law, q: Law) -> float:
    """d' I d / 2, with the information I at p, and d the step in the parameters to q."""
    start, end = regular(p), q.member
    if (
        not end
        or end.distribution is not start.distribution
        or any(start.by_name[name] != end.by_name[name] for name in start.distribution.counts)
    ):
        raise InputError("the quadratic approximation needs p and q to be members of one family")
    step = {name: end.by_name[name] - value for name, value in start.by_name.items()}
    # A parameter that does not move may have infinite information.
    return sum(step[a] * step[b] * entry for (a, b), entry in information(start).items() if step[a] and step[b]) / 2
