"""The expression language: text, to a graph, to NumPy values or kernel calls."""
