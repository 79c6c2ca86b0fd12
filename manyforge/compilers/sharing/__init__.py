"""Using one interpreter's objects for another."""
