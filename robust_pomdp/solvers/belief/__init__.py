"""Belief exploration of a point POMDP: a proved bound on every policy, and good controllers."""
