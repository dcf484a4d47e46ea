"""The parts of `xpc.compare`: its measures and its report."""
