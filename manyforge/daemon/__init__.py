"""The Docker daemon: finding it and connecting to it."""
