"""The proved solver for models whose state is visible."""
