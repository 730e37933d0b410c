"""`leakgate sweep`: the part that runs in the interpreter. The command carries it."""
