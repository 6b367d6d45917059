"""Compiles a configuration into handlers, and keeps the state that survives a reload."""
