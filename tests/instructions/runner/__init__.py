"""Runs the instruction tests through the CUDA driver API. docs/internals/testing.md describes their format."""
