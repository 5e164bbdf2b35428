"""The replications of the two papers, and the algorithm benchmark."""
