"""Paper 1: path analysis of the planner's shutdown time, checked against effects measured on twins."""
