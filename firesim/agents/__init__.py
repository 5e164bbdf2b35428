"""The agents in the field, each a SimPy process, and the world that they act on."""
