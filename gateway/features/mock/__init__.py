"""`mock`: responses from an upstream's OpenAPI document."""
