"""Finite-state controllers: their proved worst case, and the search for a good one.

A *gain* is always nature's, who maximises it; an agent whom nature opposes wants it low. See `Arena`.
"""
