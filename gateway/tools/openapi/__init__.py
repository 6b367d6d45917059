"""The gateway's own OpenAPI document."""
