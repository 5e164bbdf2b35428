"""The standard fuel models: 13 of Anderson (1982) and 40 of Scott and Burgan (2005, RMRS-GTR-153).

The parameters are those that Behave stores. The bulldozer factors are our own estimates.
"""

from numbers import Real
from typing import NamedTuple

from analysis.errors import InputError

_LB_PER_FT2_PER_TON_PER_ACRE = 2000 / 43_560
FUEL_CODE_RANGES = (
    "Anderson's 1 to 13, or Scott and Burgan's 101 to 109, 121 to 124, 141 to 149, 161 to 165, 181 to 189 "
    "and 201 to 204"
)

type Loads = tuple[float, float, float, float, float]


class FuelModel(NamedTuple):
    name: str
    load_lb_per_ft2: Loads  # dead 1 h, 10 h and 100 h; live herbaceous and woody
    sav_per_ft: tuple[float, float, float]  # surface area to volume ratio: 1 h, herbaceous, woody
    depth_ft: float
    extinction_pct: float
    # A bulldozer's speeds, relative to those in timber (model 10).
    drive_factor: float
    dig_factor: float
    heat_btu_per_lb: float = 8000


def _convert_tons(*loads: float) -> Loads:
    """Convert `loads` from tons per acre to pounds per square foot."""
    return tuple(load * _LB_PER_FT2_PER_TON_PER_ACRE for load in loads)  # type: ignore[return-value]


_ANDERSON_MODELS = {
    1: FuelModel("short grass", (0.034, 0, 0, 0, 0), (3500, 1500, 1500), 1.0, 12, 2.0, 3.0),
    2: FuelModel("grass and timber", (0.092, 0.046, 0.023, 0.023, 0), (3000, 1500, 1500), 1.0, 15, 1.7, 3.0),
    3: FuelModel("tall grass", (0.138, 0, 0, 0, 0), (1500, 1500, 1500), 2.5, 25, 1.7, 2.5),
    4: FuelModel("chaparral", (0.23, 0.184, 0.092, 0, 0.23), (2000, 1500, 1500), 6.0, 20, 0.9, 1.3),
    5: FuelModel("brush", (0.046, 0.023, 0, 0, 0.092), (2000, 1500, 1500), 2.0, 20, 1.4, 2.5),
    6: FuelModel("dormant brush", (0.069, 0.115, 0.092, 0, 0), (1750, 1500, 1500), 2.5, 25, 1.2, 1.8),
    7: FuelModel("southern rough", (0.052, 0.086, 0.069, 0, 0.017), (1750, 1500, 1500), 2.5, 40, 1.2, 1.8),
    8: FuelModel("short needle litter", (0.069, 0.046, 0.115, 0, 0), (2000, 1500, 1500), 0.2, 30, 1.2, 2.0),
    9: FuelModel("hardwood litter", (0.134, 0.019, 0.007, 0, 0), (2500, 1500, 1500), 0.2, 25, 1.2, 1.8),
    10: FuelModel("timber", (0.138, 0.092, 0.23, 0, 0.092), (2000, 1500, 1500), 1.0, 25, 1.0, 1.0),
    11: FuelModel("light slash", (0.069, 0.207, 0.253, 0, 0), (1500, 1500, 1500), 1.0, 15, 1.0, 1.3),
    12: FuelModel("medium slash", (0.184, 0.644, 0.759, 0, 0), (1500, 1500, 1500), 2.3, 20, 0.8, 1.0),
    13: FuelModel("heavy slash", (0.322, 1.058, 1.288, 0, 0), (1500, 1500, 1500), 3.0, 25, 0.6, 0.7),
}
# The herbaceous load of these models is dynamic: it turns into dead fuel as it cures.
SCOTT_BURGAN_MODELS = {
    101: FuelModel("GR1", _convert_tons(0.1, 0, 0, 0.3, 0), (2200, 2000, 1500), 0.4, 15, 2.0, 3.0),
    102: FuelModel("GR2", _convert_tons(0.1, 0, 0, 1, 0), (2000, 1800, 1500), 1.0, 15, 2.0, 3.0),
    103: FuelModel("GR3", _convert_tons(0.1, 0.4, 0, 1.5, 0), (1500, 1300, 1500), 2.0, 30, 1.7, 2.5),
    104: FuelModel("GR4", _convert_tons(0.25, 0, 0, 1.9, 0), (2000, 1800, 1500), 2.0, 15, 1.7, 2.5),
    105: FuelModel("GR5", _convert_tons(0.4, 0, 0, 2.5, 0), (1800, 1600, 1500), 1.5, 40, 1.7, 2.5),
    106: FuelModel("GR6", _convert_tons(0.1, 0, 0, 3.4, 0), (2200, 2000, 1500), 1.5, 40, 1.7, 2.5, 9000),
    107: FuelModel("GR7", _convert_tons(1, 0, 0, 5.4, 0), (2000, 1800, 1500), 3.0, 15, 1.7, 2.5),
    108: FuelModel("GR8", _convert_tons(0.5, 1, 0, 7.3, 0), (1500, 1300, 1500), 4.0, 30, 1.7, 2.5),
    109: FuelModel("GR9", _convert_tons(1, 1, 0, 9, 0), (1800, 1600, 1500), 5.0, 40, 1.7, 2.5),
    121: FuelModel("GS1", _convert_tons(0.2, 0, 0, 0.5, 0.65), (2000, 1800, 1800), 0.9, 15, 1.7, 3.0),
    122: FuelModel("GS2", _convert_tons(0.5, 0.5, 0, 0.6, 1), (2000, 1800, 1800), 1.5, 15, 1.7, 3.0),
    123: FuelModel("GS3", _convert_tons(0.3, 0.25, 0, 1.45, 1.25), (1800, 1600, 1600), 1.8, 40, 1.4, 2.5),
    124: FuelModel("GS4", _convert_tons(1.9, 0.3, 0.1, 3.4, 7.1), (1800, 1600, 1600), 2.1, 40, 1.2, 1.8),
    141: FuelModel("SH1", _convert_tons(0.25, 0.25, 0, 0.15, 1.3), (2000, 1800, 1600), 1.0, 15, 1.4, 2.5),
    142: FuelModel("SH2", _convert_tons(1.35, 2.4, 0.75, 0, 3.85), (2000, 1800, 1600), 1.0, 15, 1.2, 1.8),
    143: FuelModel("SH3", _convert_tons(0.45, 3, 0, 0, 6.2), (1600, 1800, 1400), 2.4, 40, 1.2, 1.8),
    144: FuelModel("SH4", _convert_tons(0.85, 1.15, 0.2, 0, 2.55), (2000, 1800, 1600), 3.0, 30, 1.2, 1.8),
    145: FuelModel("SH5", _convert_tons(3.6, 2.1, 0, 0, 2.9), (750, 1800, 1600), 6.0, 15, 0.9, 1.3),
    146: FuelModel("SH6", _convert_tons(2.9, 1.45, 0, 0, 1.4), (750, 1800, 1600), 2.0, 30, 1.2, 1.8),
    147: FuelModel("SH7", _convert_tons(3.5, 5.3, 2.2, 0, 3.4), (750, 1800, 1600), 6.0, 15, 0.9, 1.3),
    148: FuelModel("SH8", _convert_tons(2.05, 3.4, 0.85, 0, 4.35), (750, 1800, 1600), 3.0, 40, 0.9, 1.3),
    149: FuelModel("SH9", _convert_tons(4.5, 2.45, 0, 1.55, 7), (750, 1800, 1500), 4.4, 40, 0.9, 1.3),
    161: FuelModel("TU1", _convert_tons(0.2, 0.9, 1.5, 0.2, 0.9), (2000, 1800, 1600), 0.6, 20, 1.2, 2.0),
    162: FuelModel("TU2", _convert_tons(0.95, 1.8, 1.25, 0, 0.2), (2000, 1800, 1600), 1.0, 30, 1.0, 1.0),
    163: FuelModel("TU3", _convert_tons(1.1, 0.15, 0.25, 0.65, 1.1), (1800, 1600, 1400), 1.3, 30, 1.0, 1.0),
    164: FuelModel("TU4", _convert_tons(4.5, 0, 0, 0, 2), (2300, 1800, 2000), 0.5, 12, 1.0, 1.0),
    165: FuelModel("TU5", _convert_tons(4, 4, 3, 0, 3), (1500, 1800, 750), 1.0, 25, 1.0, 1.0),
    181: FuelModel("TL1", _convert_tons(1, 2.2, 3.6, 0, 0), (2000, 1800, 1600), 0.2, 30, 1.2, 2.0),
    182: FuelModel("TL2", _convert_tons(1.4, 2.3, 2.2, 0, 0), (2000, 1800, 1600), 0.2, 25, 1.2, 1.8),
    183: FuelModel("TL3", _convert_tons(0.5, 2.2, 2.8, 0, 0), (2000, 1800, 1600), 0.3, 20, 1.2, 2.0),
    184: FuelModel("TL4", _convert_tons(0.5, 1.5, 4.2, 0, 0), (2000, 1800, 1600), 0.4, 25, 1.0, 1.3),
    185: FuelModel("TL5", _convert_tons(1.15, 2.5, 4.4, 0, 0), (2000, 1800, 1600), 0.6, 25, 1.0, 1.3),
    186: FuelModel("TL6", _convert_tons(2.4, 1.2, 1.2, 0, 0), (2000, 1800, 1600), 0.3, 25, 1.2, 1.8),
    187: FuelModel("TL7", _convert_tons(0.3, 1.4, 8.1, 0, 0), (2000, 1800, 1600), 0.4, 25, 0.8, 1.0),
    188: FuelModel("TL8", _convert_tons(5.8, 1.4, 1.1, 0, 0), (1800, 1800, 1600), 0.3, 35, 1.2, 1.8),
    189: FuelModel("TL9", _convert_tons(6.65, 3.3, 4.15, 0, 0), (1800, 1800, 1600), 0.6, 35, 1.2, 1.8),
    201: FuelModel("SB1", _convert_tons(1.5, 3, 11, 0, 0), (2000, 1800, 1600), 1.0, 25, 1.0, 1.3),
    202: FuelModel("SB2", _convert_tons(4.5, 4.25, 4, 0, 0), (2000, 1800, 1600), 1.0, 25, 0.8, 1.0),
    203: FuelModel("SB3", _convert_tons(5.5, 2.75, 3, 0, 0), (2000, 1800, 1600), 1.2, 25, 0.8, 1.0),
    204: FuelModel("SB4", _convert_tons(5.25, 3.5, 5.25, 0, 0), (2000, 1800, 1600), 2.7, 25, 0.6, 0.7),
}
FUEL_MODELS = _ANDERSON_MODELS | SCOTT_BURGAN_MODELS


def validate_fuel_code(name: str, code: object) -> int:
    """Return `code` as an int, if it is a key of FUEL_MODELS."""
    if isinstance(code, Real) and code in FUEL_MODELS and not isinstance(code, bool):
        return int(float(code))
    raise InputError(f"{name} must be one of {FUEL_CODE_RANGES}, got {code!r:.80}")
