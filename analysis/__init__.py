"""Path analysis, causal discovery and dependency detection, for any table or event log."""

import lazy_loader

# The names are in `__init__.pyi`. Each loads on first use, so that a fit never waits for Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
