"""The coresets' loops over rows and edges."""
