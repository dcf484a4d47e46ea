"""`TableModel`, and a module for each of its jobs."""
