"""Mixtures of Gaussians with tables."""
