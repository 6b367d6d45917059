"""`gateway trace`: one real request, with all that each step sent, got and gave."""
