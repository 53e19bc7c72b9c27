"""Robust value iteration, worst-member search, controller search and bounds."""
