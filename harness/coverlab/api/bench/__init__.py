"""`coverlab bench`: studies timed stage by stage."""
