"""Rehearsing outages: healthy answers are recorded once, and replayed on virtual time while upstreams fail."""
