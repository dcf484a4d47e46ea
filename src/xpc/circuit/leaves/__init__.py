"""Leaves other than trees. `base` is the leaf interface; other modules serve one kind each."""

from xpc.circuit.leaves import mixture

__all__ = ["mixture"]  # importing a kind lets model files name it
