"""Estimators of pose and shape, and the search loop."""
