"""Tables: their files, their columns, and the way from values to codes and back."""
