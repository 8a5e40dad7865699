"""Scoring results against references."""
