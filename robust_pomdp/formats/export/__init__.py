"""Policies and closed loops in forms that other programs read."""
