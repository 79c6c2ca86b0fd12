"""The steps of one job: build it or take it from the cache, check it, validate it."""
