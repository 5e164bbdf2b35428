"""Paper 2: dependency detection in the planner's traces, and its proposed repair tested on twins."""
