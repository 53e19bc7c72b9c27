"""PRISM's explicit files: `.tra` and its companions, or all of them in one `.pexp`."""
