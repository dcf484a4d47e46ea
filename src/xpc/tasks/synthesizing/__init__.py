"""The parts of `synthesize`: rules, gaps and keys, learned beside a circuit and drawn after it."""
