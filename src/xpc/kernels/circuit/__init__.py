"""A circuit's arrays, and the passes over them."""
