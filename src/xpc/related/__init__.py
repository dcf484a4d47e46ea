"""Related tables and sequences: each row is modelled given its parent and the rows before it."""
