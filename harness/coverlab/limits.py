"""How large an input may be. Anything larger is refused at once; docs/experiments.md lists these."""

FILE_BYTES = 1_000_000
DOCUMENT_VALUES = 200_000
"""Values in an experiment file, after its aliases are expanded. Also its lines, commas and opening brackets."""
DEPTH = 50
"""Nesting, in a file or in an expression."""
EXPRESSION_TOKENS = 20_000
DATA_PARTS = 200_000
"""In all of `data`, with ranges of variables and grid entries written out."""
SCENARIOS = 100_000
VARIABLES = 1_000
COEFFICIENTS = 1_000
TRUTH_COEFFICIENTS = 500
"""Of a model whose truth is computed. The work grows as their cube."""
REPLICATE_BYTES = 4 * 2**30
BURN_IN = 10**7
REPLICATES = 10**12
RECORDS_A_REPLICATE = 5_000
"""Methods times targets times levels."""
CANDIDATES = 2**16
CANDIDATES_IN_FULL = 2**10
"""With `risk`, or for an interval after selection, where every candidate has work of its own."""
SPLITS = 100_000
"""Of one cross-validation."""
