"""The settings: reading the file, validating it, and discovering what it leaves unsaid."""
