"""Bounds on what clients can make one process hold: queues, buffers and bodies."""
