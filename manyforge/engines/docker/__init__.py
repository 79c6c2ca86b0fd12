"""The engine that runs each sandbox as a container, through the Docker API."""
