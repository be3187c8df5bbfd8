"""The ways of choosing a page."""
