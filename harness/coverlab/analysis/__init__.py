"""The same fits, intervals and criteria on the user's own table."""
