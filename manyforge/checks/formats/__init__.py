"""Binary formats that only `check` reads. Their libraries are not in a container."""
