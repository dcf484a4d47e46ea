"""Table files: delimited text, Parquet and .npy."""

from xpc.table.files.reading import read_table

__all__ = ["read_table"]
