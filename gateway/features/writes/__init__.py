"""Safe writes: what a request has written, undoing that, and the durable record that lets a client retry."""
