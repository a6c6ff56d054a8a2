KEYS = ("p", "q")
DivergencePlan = None
