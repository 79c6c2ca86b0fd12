"""What a wheelhouse says of itself: its manifest, and the reports that are made from that."""
