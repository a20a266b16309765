"""The functions that a formula can call."""
