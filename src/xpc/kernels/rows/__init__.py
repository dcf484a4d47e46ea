"""Rows as bits, and counts over them."""
