"""The time of every public function and method, beside R's: `python -m benchmarks.methods`."""
