"""The circuit type, its properties, and the passes that run on it."""
