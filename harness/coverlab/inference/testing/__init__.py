"""Tests: a statistic, and a way to its p-value."""
