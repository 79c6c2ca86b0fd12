"""Where commands run: one small protocol, on Docker or on this machine."""
