"""A result, or a comparison of several, as one HTML page and as CSV tables."""
