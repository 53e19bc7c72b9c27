"""Estimators and agents."""
