from .exporters import export as export
from .runner import sweep as sweep
from .storage import Dataset as Dataset
from .storage import open_dataset as open_dataset
