"""What a plan takes from a project's files, where the settings and flags say nothing."""
