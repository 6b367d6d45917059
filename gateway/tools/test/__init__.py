"""`gateway test`: requests run through the real handlers on virtual time, against stubs of the upstreams."""
