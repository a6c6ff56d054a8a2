"""What the analyst sees: distributions, draws, samples on a tape, and users' tables."""
