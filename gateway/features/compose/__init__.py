"""Routes that build one answer from several calls."""
