"""Learners: from packed rows to circuits."""
