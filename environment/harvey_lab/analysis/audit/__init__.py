"""Measures a judge: on variants of a run's work whose right verdicts are known, and against people's labels."""
