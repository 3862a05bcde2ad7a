"""Loads tasks from each kind of source into one model, and stores them where any process can find them."""
