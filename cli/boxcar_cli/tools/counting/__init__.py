"""Where `boxcar detect` looks and counts in each source, and the totals of what it counted."""
