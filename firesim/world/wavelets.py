"""The geometry of Huygens wavelets: ellipses, their sums, and the cells that a wavelet's anchor can see.

Lengths are in cells, with x to the east and y to the south, measured from the anchor. An ellipse is
`(x, y, size, plus, cross)`: its centre, and its matrix `size² [[1 + plus, cross], [cross, 1 - plus]]`.

A view is the nearest obstacle to the left of the line of sight and the nearest to the right, with (0, 0)
for none. It is passed on with the wavelet, so no line is ever traced.
"""

import math
from typing import Any

import numpy as np

from firesim.world.jit import compile_inline

type Ellipse = tuple[float, float, float, float, float]
type View = tuple[int, int, int, int]

ELLIPSE_DTYPE = np.dtype([(name, "f8") for name in ("x", "y", "size", "plus", "cross")], align=True)
POINT = (0.0, 0.0, 0.0, 0.0, 0.0)
OPEN_VIEW = (0, 0, 0, 0)
_HALF_OCTANT = math.tan(math.pi / 8)


@compile_inline
def load_ellipse(record: Any) -> Ellipse:
    return record.x, record.y, record.size, record.plus, record.cross


@compile_inline
def store_ellipse(record: Any, ellipse: Ellipse) -> None:
    record.x, record.y, record.size, record.plus, record.cross = ellipse


@compile_inline
def _compute_mean_radius(plus: float, cross: float) -> float:
    """Compute the mean radius of an ellipse of size 1."""
    stretch = plus * plus + cross * cross
    return 1 - stretch * (1 / 16 + stretch / 48)


@compile_inline
def grow_wavelet(wavelet: Ellipse, growth: Ellipse, minutes: float) -> Ellipse:
    """Return the ellipse with the Minkowski sum's centre, perimeter and stretch. Exact for similar shapes."""
    old = wavelet[2] * _compute_mean_radius(wavelet[3], wavelet[4])
    new = minutes * growth[2] * _compute_mean_radius(growth[3], growth[4])
    share = new / max(old + new, 1e-300)
    plus, cross = wavelet[3] + share * (growth[3] - wavelet[3]), wavelet[4] + share * (growth[4] - wavelet[4])
    x, y = wavelet[0] + minutes * growth[0], wavelet[1] + minutes * growth[1]
    return x, y, (old + new) / _compute_mean_radius(plus, cross), plus, cross


@compile_inline
def _compute_anchor_depth(ellipse: Ellipse) -> float:
    """Compute a value that is positive if `ellipse` contains its anchor."""
    x, y, size, plus, cross = ellipse
    determinant = size * size * (1 - plus * plus - cross * cross)
    return determinant - (1 - plus) * x * x - (1 + plus) * y * y + 2 * cross * x * y


@compile_inline
def compute_minutes_from_point(x: float, y: float, growth: Ellipse) -> float:
    """Compute the time in which a point ignition at the anchor reaches (x, y)."""
    drift_x, drift_y, _, plus, cross = growth
    normal_x, normal_y = (1 - plus) * x - cross * y, (1 + plus) * y - cross * x
    distance, along = normal_x * x + normal_y * y, normal_x * drift_x + normal_y * drift_y
    return distance / (along + math.sqrt(along * along + distance * _compute_anchor_depth(growth)))


@compile_inline
def _compute_support(ellipse: Ellipse, x: float, y: float) -> float:
    spread = x * x + y * y + ellipse[3] * (x * x - y * y) + 2 * ellipse[4] * x * y
    return ellipse[0] * x + ellipse[1] * y + ellipse[2] * math.sqrt(spread)


@compile_inline
def compute_minutes_from_wavelet(
    x: float, y: float, wavelet: Ellipse, growth: Ellipse, cutoff_min: float
) -> float:
    """Compute the time in which a wavelet of another shape reaches (x, y), or any time past `cutoff_min`.

    Each tangent of the wavelet moves at its own known speed, and so gives a lower bound. Newton's method
    finds the tangent that arrives last. The first guess is exact if the two shapes are similar.
    """
    # The ellipse that approximates a sum of long ones may not contain its own anchor.
    scale = compute_minutes_from_point(x, y, wavelet) if _compute_anchor_depth(wavelet) > 0 else 1.0
    offset_x, offset_y, plus, cross = x - scale * wavelet[0], y - scale * wavelet[1], wavelet[3], wavelet[4]
    minutes = -math.inf
    for _ in range(12):
        normal_x, normal_y = (
            (1 - plus) * offset_x - cross * offset_y,
            (1 + plus) * offset_y - cross * offset_x,
        )
        gap = x * normal_x + y * normal_y - _compute_support(wavelet, normal_x, normal_y)
        bound = gap / _compute_support(growth, normal_x, normal_y)
        if not max(minutes * 1.01, 0.0) < bound < cutoff_min:
            return bound if bound > minutes else max(minutes, 0.0)
        minutes = bound
        centre_x, centre_y, _, plus, cross = grow_wavelet(wavelet, growth, minutes)
        offset_x, offset_y = x - centre_x, y - centre_y
    return minutes


@compile_inline
def load_view(record: Any) -> Any:
    return (
        np.int64(record.left_x),
        np.int64(record.left_y),
        np.int64(record.right_x),
        np.int64(record.right_y),
    )


@compile_inline
def store_view(record: Any, view: View) -> None:
    record.left_x, record.left_y, record.right_x, record.right_y = view


@compile_inline
def narrow_view(view: View, x: int, y: int, obstacle_x: int, obstacle_y: int) -> View:
    """Return the view towards (x, y) with one more obstacle."""
    left_x, left_y, right_x, right_y = view
    if x * obstacle_x + y * obstacle_y > 0:
        side = x * obstacle_y - y * obstacle_x
        if side >= 0 and (x * left_x + y * left_y <= 0 or obstacle_x * left_y > obstacle_y * left_x):
            left_x, left_y = obstacle_x, obstacle_y
        if side <= 0 and (x * right_x + y * right_y <= 0 or obstacle_x * right_y < obstacle_y * right_x):
            right_x, right_y = obstacle_x, obstacle_y
    return left_x, left_y, right_x, right_y


@compile_inline
def is_visible(view: View, x: int, y: int) -> bool:
    left_x, left_y, right_x, right_y = view
    behind_left = x * left_x + y * left_y > left_x * left_x + left_y * left_y and x * left_y <= y * left_x
    behind_right = (
        x * right_x + y * right_y > right_x * right_x + right_y * right_y and x * right_y >= y * right_x
    )
    return not (behind_left or behind_right)


@compile_inline
def is_on_ray(step_x: int, step_y: int, x: int, y: int) -> bool:
    """Test whether, of the eight steps, this one runs most nearly along the line to (x, y)."""
    return abs(step_x * y - step_y * x) < _HALF_OCTANT * (step_x * x + step_y * y)
