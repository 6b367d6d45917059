"""`respond`: a fixed response."""
