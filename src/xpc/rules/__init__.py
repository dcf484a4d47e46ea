"""The relations among a table's columns: how they are found, and how they are kept."""
