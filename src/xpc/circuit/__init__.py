"""The circuit type, its properties, and the passes and queries that run on it."""
