"""The configuration as typed sections, and the stacks of layers that it turns on."""
