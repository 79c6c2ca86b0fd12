"""Make the image that a job needs."""
