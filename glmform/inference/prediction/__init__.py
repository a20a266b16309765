"""Predictions for fitted or new rows: their means, intervals and scores."""
