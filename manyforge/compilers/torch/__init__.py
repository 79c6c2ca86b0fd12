"""Shortcuts through torch's headers."""
