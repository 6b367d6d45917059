"""Spans, the measuring of attempts, and Server-Timing."""
