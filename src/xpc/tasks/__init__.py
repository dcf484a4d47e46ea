"""Users' jobs on whole tables."""
