"""Criteria, checks, prompts, the reading of judges' replies, the reward and quotations. It calls no model."""
