"""Add, drop and select terms one at a time."""
