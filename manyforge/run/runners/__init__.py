"""The tasks that a job's steps hand out, and the runner that does them on this machine."""
