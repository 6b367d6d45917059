"""`gateway diff`: what a change to the configuration does to clients and upstreams."""
