"""Matrix -> jobs. Planning is pure: no Docker, no network."""
