"""Benchmarks of glmform beside its peers. Start with `python -m benchmarks.fits --help`."""
