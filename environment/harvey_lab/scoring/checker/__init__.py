"""Asks a model which statements in the work the sources do not bear out."""
