"""Immutable models, objectives, validation and builders."""
