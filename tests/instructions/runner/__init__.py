"""Runs the instruction tests through the CUDA driver API. docs/testing.md describes their format."""
