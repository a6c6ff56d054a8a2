"""From an experiment file to a validated description and its scenarios."""
