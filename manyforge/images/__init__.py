"""What a job needs -> an image."""
