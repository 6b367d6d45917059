"""`proxy`: routes that relay one upstream's response."""
