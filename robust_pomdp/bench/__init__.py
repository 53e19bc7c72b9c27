"""Benchmarks: suites of commands, run one process at a time and filed as tables."""
