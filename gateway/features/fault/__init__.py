"""Failures on purpose, from the file, an operator or a drill."""
