"""What a source tree says of itself. Its code is read, and never run."""
