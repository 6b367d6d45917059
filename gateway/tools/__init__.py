"""What a configuration will do, worked out before it serves."""
