"""Tapes, and the machine code that they play."""
