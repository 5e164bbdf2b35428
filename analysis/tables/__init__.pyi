from .matrix import parse_matrix_moments as parse_matrix_moments
from .names import match_columns as match_columns
from .readers import read_table as read_table
from .text import read_text as read_text
from .validation import Moments as Moments
from .validation import NumericTable as NumericTable
from .validation import compute_moments as compute_moments
from .validation import numeric_table as numeric_table
