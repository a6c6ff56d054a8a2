"""Chunks of replicates, and where they run."""
