"""The object cache: its keys, its entries, and when one may be used again."""
