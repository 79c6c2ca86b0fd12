"""manyforge's speed, beside cibuildwheel's: `python -m benchmarks`."""
