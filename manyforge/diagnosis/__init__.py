"""Reading a failed build's log: its first real error, and the setting that cures it."""
