"""Figures: colour-blind safe, and told apart by marker and line in grey."""
