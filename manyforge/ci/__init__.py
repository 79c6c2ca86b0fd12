"""A plan cut into shards, and the workflows that run them on GitHub or GitLab."""
