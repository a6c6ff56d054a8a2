"""The population behind a process, as weighted points, and what can be read from them."""
