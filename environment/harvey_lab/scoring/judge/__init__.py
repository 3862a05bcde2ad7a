"""Asks judges: their requests, limits and retries, and the reading of their replies."""
