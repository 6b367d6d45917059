"""`match`: routing on a header or a query parameter."""
