"""The default GANDALF against the paper's and boosted trees, and whether its masks are true."""
