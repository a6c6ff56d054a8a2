"""Random streams and samplers."""
