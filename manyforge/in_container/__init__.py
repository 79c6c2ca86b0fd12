"""What runs inside a sandbox, on the image's tool Python."""
