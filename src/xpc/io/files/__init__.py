"""Table files: delimited text, JSON Lines, .xlsx, Parquet and .npy."""

from xpc.io.files.reading import read_table

__all__ = ["read_table"]
