"""Routes that relay one upstream's response, or give a fixed one."""
