"""The model file, and the circuit formats of other tools."""
