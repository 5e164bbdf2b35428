"""Experimental designs, sweeps, and the storage and export of data sets."""

import lazy_loader

# A worker imports this package, and should load no more of it than it runs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
