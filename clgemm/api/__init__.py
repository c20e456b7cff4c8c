"""What users call: thin fronts on the planner."""
