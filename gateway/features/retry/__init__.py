"""`retry`, `hedge`, and the `budget` that they share."""
