"""Static checks of wheels, sdists and archives of libraries."""
