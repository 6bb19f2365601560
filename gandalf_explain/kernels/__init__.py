"""GANDALF's passes as machine code for this CPU, compiled on first use."""
