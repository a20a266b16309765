"""Figures. matplotlib is an optional extra, so it is imported only when a figure is drawn."""
