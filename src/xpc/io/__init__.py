"""Files and frames to chunks, and back."""
