"""The top-level functions."""
