"""Runs real Troupe clusters on loopback, for the end-to-end tests and the benchmarks."""
