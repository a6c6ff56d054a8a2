"""A result folder's files."""
