"""The source of a run: which files, from which commit, packed once for every job."""
