"""The Docker daemon: finding it, and what its containers need from this host."""
