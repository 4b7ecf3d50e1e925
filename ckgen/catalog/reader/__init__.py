"""Reads YAML with line numbers, and reports every mistake at once. It knows nothing of kernels."""
