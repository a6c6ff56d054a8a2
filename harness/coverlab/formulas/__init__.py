"""Model formulas: their terms, their columns and what those span."""
