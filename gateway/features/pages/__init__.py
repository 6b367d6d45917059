"""`pages`: a list that comes in pages."""
