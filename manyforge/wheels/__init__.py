"""Reading, retagging and repairing wheels. Also runs inside build containers."""
