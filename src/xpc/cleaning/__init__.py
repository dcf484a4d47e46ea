"""Cleaning: a model of slips on top of the model of a table."""
