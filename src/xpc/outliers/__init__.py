"""Outliers: rows that lie far from the others, and cells that do not fit their rows."""
