"""What users call: runs, analyses of their own tables, timings and the command line."""
