"""Reading of tables, and their conversion to the validated numbers that every analysis starts from."""

import lazy_loader

# The names are in `__init__.pyi`. Each is imported on first use, so that `read_text` does not import pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
