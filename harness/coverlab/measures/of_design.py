"""What `solve` finds."""

from coverlab.measures.definition import Basis, Group, Measure

POPULATION = "(population)"
"""The method of a solution that needed no replicates."""

solution = Measure("solution", None, Group.SOLVED, "the value that a name of 'solve' was given", basis=Basis.THEORY)
"""Its target is that name."""
