"""Learning trees, and the regions that they cover."""
