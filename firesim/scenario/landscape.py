"""The settings of a landscape, and positions on it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from firesim.scenario.section import Section, declare_optional

CELL_LIMIT = 16_000_000
DEFAULT_CELL_M = 150.0


def format_grid_limit_error(row_count: int, column_count: int) -> str:
    """Report that a grid of this shape has more than CELL_LIMIT cells."""
    return f"a grid of {row_count:,} by {column_count:,} cells exceeds the grid limit of {CELL_LIMIT:,} cells"


class LandscapeSection(Section):
    kind: Literal["uniform", "generated", "files"] = Field(
        "uniform",
        description="Flat ground of one fuel, Yellowstone-like country from a seed, or your own grids.",
    )
    cell_m: float | None = Field(
        None,
        ge=1,
        le=1000,
        strict=True,
        description="Side of a cell; 150 by default. Files keep their own cells by default, and are "
        "resampled up to this size only as far as that preserves what burns.",
    )
    width_km: float = Field(75, gt=0, le=1000, description="West to east. Files have their own size.")
    height_km: float = Field(75, gt=0, le=1000, description="South to north. Files have their own size.")
    fuel_model: int = Field(
        10,
        ge=1,
        le=204,
        description="Anderson or Scott and Burgan model of a uniform map, or of generated timber.",
    )
    seed: int = Field(0, ge=0, description="Chooses the generated map. Every trial runs on the same one.")
    relief_m: float = Field(
        900, ge=0, le=4000, description="Generated: from the lowest valley to the highest ridge."
    )
    open_share: float = Field(
        0.15, ge=0, le=1, description="Generated: share of the land in meadow and brush."
    )
    river_catchment_km2: float = Field(
        150,
        ge=5,
        description="Generated: the area that a stream must drain to stop a fire. More gives fewer rivers.",
    )
    lakes: int = Field(4, ge=0, le=50, description="Generated: how many of the deepest basins hold a lake.")
    roads: int = Field(
        4, ge=0, le=16, description="Generated: how many roads lead from the edge to the middle."
    )
    fuel_file: str | None = Field(
        None, description="GeoTIFF or ESRI ASCII grid of fuel codes, such as LANDFIRE's FBFM40 or FBFM13."
    )
    elevation_file: str | None = Field(
        None, description="Elevation on the same grid as the fuel. Without it the land is flat."
    )
    elevation_unit: Literal["m", "ft"] | None = declare_optional(
        description="The unit of elevation_file. By default the one that the file declares, or else metres."
    )

    @property
    def synthetic_cell_m(self) -> float:
        """The side of a cell of a uniform or generated map."""
        return self.cell_m or DEFAULT_CELL_M

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns of a uniform or generated map."""
        cell_m = self.synthetic_cell_m
        return round(self.height_km * 1000 / cell_m), round(self.width_km * 1000 / cell_m)

    @model_validator(mode="after")
    def _validate_grid(self) -> Self:
        if self.kind == "files":
            if not self.fuel_file:
                raise ValueError('kind = "files" needs a fuel_file')
            return self
        if self.fuel_file or self.elevation_file:
            raise ValueError(f'fuel_file and elevation_file need kind = "files", not "{self.kind}"')
        row_count, column_count = self.shape
        if row_count * column_count > CELL_LIMIT:
            raise ValueError(
                f"{format_grid_limit_error(*self.shape)}: raise cell_m, or lower width_km and height_km"
            )
        if min(self.shape) < 3:
            raise ValueError("width_km and height_km must each span at least 3 cells of cell_m")
        return self


class Position(Section):
    """A point, given either by `east_km` and `north_km` or by `x` and `y`."""

    east_km: float | None = declare_optional(
        description="From the map's west edge.", ge=0, le=10_000, strict=True
    )
    north_km: float | None = declare_optional(
        description="From the map's south edge.", ge=0, le=10_000, strict=True
    )
    x: float | None = declare_optional(description="Easting in the coordinates of fuel_file.", strict=True)
    y: float | None = declare_optional(description="Northing in the coordinates of fuel_file.", strict=True)

    @model_validator(mode="after")
    def _validate_coordinates(self) -> Self:
        names = [name for name in Position.model_fields if getattr(self, name) is not None]
        if names not in (["east_km", "north_km"], ["x", "y"]):
            raise ValueError(
                f"a position needs east_km and north_km, or x and y, got {', '.join(names) or 'neither'}"
            )
        return self
