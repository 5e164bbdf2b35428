"""The benchmark suite: scenarios with shipped answer keys and observational rows.

`python -m firesim.suite` regenerates and audits the shipped files.
"""

from firesim.suite.catalog import (
    ROOT_CAUSE_SCENARIOS,
    SUITE_VERSION,
    SuiteEntry,
    get_suite_entry,
    list_suite_entries,
    load_suite_anomalies,
    load_suite_key,
    load_suite_rows,
)

__all__ = [
    "ROOT_CAUSE_SCENARIOS",
    "SUITE_VERSION",
    "SuiteEntry",
    "get_suite_entry",
    "list_suite_entries",
    "load_suite_anomalies",
    "load_suite_key",
    "load_suite_rows",
]
