"""`etag`: tags for the responses that the gateway builds."""
