"""Scenarios: the file, running one, and its result."""
