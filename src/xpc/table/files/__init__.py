"""Table files: delimited text, Parquet and .npy."""

from xpc.table.files.reading import read_table
from xpc.table.files.writing import write_table

__all__ = ["read_table", "write_table"]
