"""The trials of a wheel, as they run in a sandbox. `main` and `fetch` are the programs."""
