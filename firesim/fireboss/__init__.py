"""The planner, which acts on its beliefs and whose thinking takes simulated time."""
