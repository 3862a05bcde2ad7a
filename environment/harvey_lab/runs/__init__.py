"""Whole runs: scheduling and resuming rollouts, outside agents, workers, and judging work again."""
