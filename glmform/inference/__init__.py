"""The mathematics of every question that is put to a fit."""
