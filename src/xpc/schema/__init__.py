"""The schema: what each column is, and the way from its values to cells and back."""
