"""The output folder: adding a run's files to it, and merging several."""
