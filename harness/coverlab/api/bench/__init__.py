"""`coverlab bench`: studies timed stage by stage, beside hand-written peers."""
