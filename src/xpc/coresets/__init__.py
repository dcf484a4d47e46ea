"""Coresets: a few weighted rows that stand in for many."""
