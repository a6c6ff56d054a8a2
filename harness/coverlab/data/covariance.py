"""Reads a covariance, as `exchangeable(rho)`, `ar1(rho)` or a matrix, and makes normal variables that have it."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from coverlab.data.parameters import require
from coverlab.errors import InputError, shorten
from coverlab.expressions.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    evaluate,
    total,
    variable,
    walk,
)
from coverlab.expressions.resolve import Scope, arguments, fill
from coverlab.expressions.syntax import Syntax


def correlate(cov: Syntax, noise: Sequence[Node], scope: Scope) -> list[Node]:
    """Variables with this covariance, from as many independent standard normals."""
    cov, size = scope.expand(cov), len(noise)
    if cov.kind == "list":
        root = _cholesky(_matrix(cov, size, scope), cov.source)
        return [total(weight * z for weight, z in zip(row, noise, strict=False) if weight is not ZERO) for row in root]
    kind = cov.word.lower()
    if cov.kind != "call" or kind not in ("exchangeable", "ar1"):
        raise InputError(f"the covariance is exchangeable(rho), ar1(rho) or a matrix, not '{shorten(cov.source)}'")
    given = {name: scope.resolve(arg) for name, arg in arguments(cov, ["rho", "sd"], 1).items()}
    rho, sd = given["rho"], given.get("sd", ONE)
    low = -1 if kind == "ar1" else -1 / max(1, size - 1)
    require(fill("(low < a) * (a < 1)", low=low, a=rho), f"rho in '{cov.source}' must be between {low:.4g} and 1")
    require(fill("0 <= a", a=sd), f"sd in '{cov.source}' must be zero or more")
    return [sd * column for column in _one_after_another(kind, rho, noise)]


def _one_after_another(kind: str, rho: Node, noise: Sequence[Node]) -> list[Node]:
    """Each variable is its conditional mean given those before it, plus noise that brings its variance up to 1.

    That is the Cholesky factor, in as many operations as there are variables.
    """
    columns = [noise[0]]
    conditional_mean, explained = rho * noise[0], rho * rho
    for z in noise[1:]:
        residual_sd = apply("sqrt", 1 - explained)
        columns.append(conditional_mean + residual_sd * z)
        if kind == "ar1":
            conditional_mean = rho * columns[-1]
        else:
            loading = (rho - explained) / residual_sd  # of every later variable on z
            conditional_mean, explained = conditional_mean + loading * z, explained + loading * loading
    return columns


def constant_root(cov: Syntax, size: int, scope: Scope) -> np.ndarray:
    """The Cholesky factor of a covariance that is made of numbers."""
    noise = [variable(k) for k in range(size)]
    rows = correlate(cov, noise, scope)
    if any(node.op in ("draw", "table") for node in walk(rows)):
        raise InputError("the covariance must be made of numbers")
    return np.array([row + np.zeros(size) for row in evaluate(rows, dict(zip(noise, np.eye(size), strict=True)))])


def _matrix(tree: Syntax, size: int, scope: Scope) -> tuple[tuple[Node, ...], ...]:
    matrix = tuple(tuple(scope.resolve(entry) for entry in scope.items(row)) for row in scope.items(tree))
    if len(matrix) != size or any(len(row) != size for row in matrix):
        raise InputError(f"the covariance must be {size} by {size}, a row and a column for each variable")
    return matrix


@lru_cache(maxsize=16)
def _cholesky(matrix: tuple[tuple[Node, ...], ...], source: str) -> list[list[Node]]:
    """The rows of the lower triangle L, with L L' the matrix. Entries may differ from one row of data to the next."""
    rows: list[list[Node]] = []
    for j, entries in enumerate(matrix):
        row: list[Node] = []
        rows.append(row)
        for k in range(j + 1):
            require(
                fill("abs(a - b) <= 1e-12 * abs(a)", a=entries[k], b=matrix[k][j]), "the covariance must be symmetric"
            )
            rest = entries[k] - total(a * b for a, b in zip(row, rows[k], strict=False))
            if k < j:
                row.append(rest / rows[k][k])
            else:
                require(fill("0 < a", a=rest), f"the covariance '{shorten(source)}' must be positive definite")
                row.append(apply("sqrt", rest))
    return rows
