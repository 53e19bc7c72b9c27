"""Finite-state controllers: their proved worst case, and the search for a good one."""
