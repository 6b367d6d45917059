"""State that outlives a process or is shared between processes. It knows no feature."""
