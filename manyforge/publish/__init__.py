"""From a wheelhouse to an index that installers read."""
