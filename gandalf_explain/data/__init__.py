"""Column types, the codebook and splits; synthetic and public tables."""
