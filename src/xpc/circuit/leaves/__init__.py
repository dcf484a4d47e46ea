"""Kinds of leaf other than trees. `base` is the seam; each other module serves one kind."""

from xpc.circuit.leaves import mixture

__all__ = ["mixture"]  # importing a kind lets model files name it
