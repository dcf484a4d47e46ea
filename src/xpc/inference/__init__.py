"""Questions to a circuit: events, posteriors and information."""
