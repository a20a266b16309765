"""Sandwich covariances of any model that implements `SupportsScores`, for independent rows and clusters."""
