"""`request`: JSON Schemas for the body and the query."""
