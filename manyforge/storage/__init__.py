"""Files kept under keys, in a folder or on S3, behind one protocol."""
