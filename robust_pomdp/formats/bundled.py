"""Where the example models and solver settings are."""

from pathlib import Path
from typing import Literal


def bundled(folder: Literal["models", "solvers"]) -> Path:
    """Inside an installed package, or beside the package in a checkout."""
    package = Path(__file__).parents[1]
    return (package / "bundled" if (package / "bundled").is_dir() else package.parent) / folder
