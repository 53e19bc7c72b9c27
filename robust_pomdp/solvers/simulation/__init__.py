"""Seeded runs of a policy, and what they say about its value."""
