"""The output folder: its files, its manifest and its report."""
