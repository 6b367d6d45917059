"""`errors`: one shape for every error of a route."""
