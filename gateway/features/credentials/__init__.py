"""The gateway's own credentials toward an upstream."""
