"""What each column contributes, by every method."""
