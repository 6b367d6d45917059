"""`split`, `sticky` and `mirror`: trying a new version on real traffic."""
