"""Policies and controllers, and running them."""
