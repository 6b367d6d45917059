"""`compress`: gzip or brotli for the clients that accept one."""
