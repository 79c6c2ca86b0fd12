"""Readers of compiled files. They trust nothing in a file, and read only what they need."""
