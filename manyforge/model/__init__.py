"""The plain values that all other folders share. It imports none of them."""
