"""Compiling and its cache, threads and clusters, atomic files, and checks of options."""
