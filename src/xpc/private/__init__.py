"""Differential privacy. `curator.py` alone sees the rows; the rest works on what it releases."""
