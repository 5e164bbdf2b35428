import numpy as np
import pandas as pd
import pytest

import firesim
from firesim.trial import plugins as plugin_registry


@pytest.fixture(scope="session")
def short_scenario():
    """Long enough for the first plan and a few failures, and cheaper than a whole trial."""
    return firesim.load_scenario("phoenix", {"time_limit_h": 20})


@pytest.fixture(scope="session")
def assert_datasets_equal():
    def assert_equal(actual, expected):
        assert list(actual.manifest["dictionary"]) == list(expected.manifest["dictionary"])
        for name in expected.manifest["dictionary"]:
            pd.testing.assert_frame_equal(actual.table(name), expected.table(name), check_exact=True)

    return assert_equal


@pytest.fixture
def plugins():
    """The plug-in registry, which is restored after the test."""
    registered = plugin_registry.get_registered_plugins()
    yield plugin_registry
    plugin_registry.install_plugins(registered)


@pytest.fixture(scope="session")
def create_raster_scenario():
    """Save fuel codes as an ESRI ASCII grid of 150 m cells, and return a short scenario on it."""

    def create_scenario(path, fuel):
        header = "ncols 60\nnrows 60\nxllcorner 0\nyllcorner 0\ncellsize 150"
        path.parent.mkdir(exist_ok=True)
        np.savetxt(path, np.broadcast_to(fuel, (60, 60)), fmt="%d", header=header, comments="")
        landscape = {"landscape.kind": "files", "landscape.fuel_file": str(path), "landscape.cell_m": 150}
        positions = {"fires.0.east_km": 5, "fires.0.north_km": 5, "base_distance": 3}
        return firesim.load_scenario("phoenix", {"time_limit_h": 10, **landscape, **positions})

    return create_scenario


@pytest.fixture(scope="session")
def get_variable():
    """Read a variable inside a plug-in measure. Defined locally, so that it is pickled by value."""
    return lambda end, name: end.variables[name]
