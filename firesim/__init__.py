"""A simulator of the Phoenix fire-fighting planner, with a causal answer key measured by intervention."""

import lazy_loader

from analysis.errors import InputError

__version__ = "0.2.0"

# The names are in `__init__.pyi`. Each loads on first use, so that the command line starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ += ["InputError"]
