"""Checks of additive models: agreement with mgcv, and the calibration of bands and tests."""
