"""The any-angle spread kernel. docs/fire.md explains the method.

Cells burn in the order of their arrival times, which must not be negative. A burning cell passes its wavelet
on to its neighbours, which are then timed from the wavelet's anchor, at any angle. Where that is not valid,
it starts a new wavelet.
"""

import math
from typing import Any

import numpy as np

from firesim.world.jit import (
    Int32Array,
    Kernel,
    compile_inline,
    count_trailing_zeros,
    to_int64,
)
from firesim.world.landscape import MOISTURE_LEVELS_PER_UNIT, SLOPE_STEP
from firesim.world.rothermel import compute_calm_spread
from firesim.world.spread_state import (
    INFINITE_KEY,
    KEY_CELL_MASK,
    MAX_FIRE_COUNT,
    NO_FIRE,
    ROOT_COUNT,
    ROOT_STEP,
    STEP_X,
    STEP_Y,
    Moisture,
    SpreadState,
    compute_heap_key,
    dequeue_cell,
    get_neighbour,
    remove_heap_entry,
    scan_neighbours,
    sift_up,
)
from firesim.world.wavelets import (
    OPEN_VIEW,
    POINT,
    Ellipse,
    View,
    compute_minutes_from_point,
    compute_minutes_from_wavelet,
    grow_wavelet,
    is_on_ray,
    is_visible,
    load_ellipse,
    load_view,
    narrow_view,
    store_ellipse,
    store_view,
)

# A wavelet's history: one terrain and one weather, one terrain, or several terrains. A steady wavelet is
# stored as the point that it started from, which saves growing it at every cell.
_STEADY, _SAME_TERRAIN, _MIXED = range(3)

# A wavelet, the time at which it had that shape, its anchor's x and y, its history and its view.
type Source = tuple[Ellipse, float, int, int, int, View]

_compute_calm_spread = compile_inline(compute_calm_spread)


@compile_inline
def _compute_growth(state: SpreadState, terrain_key: int) -> Ellipse:
    """Compute the ellipse that a point ignition grows into in one minute, projected onto the map."""
    header, fuel_index = state.header[0], np.uint64((terrain_key & 0xFFFF) - 1)
    fuel = state.fuels[fuel_index]
    calm_rate = header.calm_cells_per_min[fuel_index, np.uint64(terrain_key >> 16 & 0xFFFF)]
    rise_x, rise_y = np.int16(terrain_key >> 32) * SLOPE_STEP, np.int16(terrain_key >> 48) * SLOPE_STEP
    steepness = rise_x * rise_x + rise_y * rise_y
    secant = math.sqrt(1 + steepness)

    # The wind and slope factors add as vectors in the plane of the ground.
    wind_rise = header.wind_x * rise_x + header.wind_y * rise_y
    wind = header.wind_factor[fuel_index] / math.sqrt(1 + wind_rise * wind_rise)
    uphill = wind * wind_rise / (1 + secant) + fuel.slope_coefficient * math.sqrt(steepness)
    factor_x, factor_y = wind * header.wind_x + uphill * rise_x, wind * header.wind_y + uphill * rise_y
    factor = math.sqrt(factor_x * factor_x + factor_y * factor_y)

    position = min(math.sqrt(math.sqrt(factor)) / ROOT_STEP, ROOT_COUNT - 2.0)
    index = int(position)
    eccentricity = fuel.eccentricity[index]
    eccentricity += (position - index) * (fuel.eccentricity[index + 1] - eccentricity)

    # The ellipse with a half length of 1, foreshortened by the slope.
    scale = eccentricity / max(factor, 1e-300)
    shortening = (factor_x * rise_x + factor_y * rise_y) / (secant * (1 + secant))
    x, y = scale * (factor_x - shortening * rise_x), scale * (factor_y - shortening * rise_y)
    width = (1 - eccentricity * eccentricity) / (1 + steepness)
    xx, yy = width * (1 + rise_y * rise_y) + x * x, width * (1 + rise_x * rise_x) + y * y
    xy = x * y - width * rise_x * rise_y
    half_length = calm_rate * (1 + factor) / (1 + eccentricity)
    trace = xx + yy
    size = half_length * math.sqrt(trace / 2)
    return half_length * x, half_length * y, size, (xx - yy) / trace, 2 * xy / trace


@compile_inline
def _scale_growth(growth: Ellipse, factor: float) -> Ellipse:
    return factor * growth[0], factor * growth[1], factor * growth[2], growth[3], growth[4]


@compile_inline
def _load_growth(state: SpreadState, slot: Any, fire: int) -> Ellipse:
    """Return the growth of `fire` in a queued cell, whose slot may hold that of another fire."""
    growth, factors = load_ellipse(slot.growth), state.header[0].rate_factor
    return growth if slot.fire == fire else _scale_growth(growth, factors[fire] / factors[slot.fire])


@compile_inline
def _compute_minutes_to(x: float, y: float, wavelet: Ellipse, growth: Ellipse, cutoff_min: float) -> float:
    if wavelet[2] == 0:
        return compute_minutes_from_point(x, y, growth)
    return compute_minutes_from_wavelet(x, y, wavelet, growth, cutoff_min)


@compile_inline
def _relax_cell(
    state: SpreadState, x: int, y: int, direction: int, fire: int, source: Source, growth: Ellipse, now: float
) -> None:
    """Queue the cell at (x, y) with the wavelet of `source`, unless another reaches it sooner."""
    wavelet, since_min, anchor_x, anchor_y, history, view = source
    header = state.header[0]
    cell = y * header.column_count + x
    heap_index, best_key = header.heap_size, INFINITE_KEY
    if state.arrival_min[np.uint64(cell)] < np.inf:
        heap_index = state.heap[np.uint64(state.slot_indices[np.uint64(cell)])].heap_index
        best_key = state.heap[np.uint64(heap_index)].key
    cutoff_min = np.int64(best_key).view(np.float64) * (1 + 1e-8) - since_min
    offset_x, offset_y = float(x - anchor_x), float(y - anchor_y)
    minute = since_min + _compute_minutes_to(offset_x, offset_y, wavelet, growth, cutoff_min)
    key = compute_heap_key(minute, cell)
    if not (minute < np.inf and key < best_key):
        return
    slot_index = state.heap[np.uint64(heap_index)].slot_index
    slot = state.slots[np.uint64(slot_index)]
    store_ellipse(slot.wavelet, wavelet)
    store_ellipse(slot.growth, growth)
    store_view(slot, view)
    slot.x, slot.y, slot.anchor_x, slot.anchor_y = x, y, anchor_x, anchor_y
    slot.since_min, slot.history, slot.fire, slot.entry_direction = since_min, history, fire, direction
    header.heap_size += heap_index == header.heap_size
    state.slot_indices[np.uint64(cell)] = slot_index
    state.arrival_min[np.uint64(cell)] = max(minute, now)
    sift_up(state, heap_index, key, slot_index)


@compile_inline
def _merge_groups(header: Any, group: int, other_group: int) -> None:
    kept, removed = min(group, other_group), max(group, other_group)
    if kept != removed:
        header.cell_count[kept] += header.cell_count[removed]
        header.has_escaped[kept] |= header.has_escaped[removed]
        for fire in range(header.fire_count):
            if header.group[fire] == removed:
                header.group[fire] = kept


@compile_inline
def _record_burn(state: SpreadState, cell: int, fire: int) -> None:
    header, index = state.header[0], np.uint64(cell)
    state.fuel_left[index], state.owner[index] = False, fire
    state.spent_cells[np.uint64(header.burned_count)] = cell
    header.burned_count += 1
    group = np.uint64(header.group[np.uint64(fire)])
    header.cell_count[group] += 1
    header.has_escaped[group] |= state.is_boundary[index]
    if header.fire_count > 1:
        burned = scan_neighbours(state, cell)[1]
        while burned:
            other_fire = state.owner[get_neighbour(state, cell, count_trailing_zeros(burned))]
            burned &= burned - 1
            _merge_groups(header, header.group[fire], header.group[other_fire])


@compile_inline
def _spread_from_cell(
    state: SpreadState, x: int, y: int, fire: int, source: Source, growth: Ellipse, now: float
) -> None:
    """Pass a burning cell's wavelet, or a new one, to each neighbour that can burn."""
    wavelet, since_min, anchor_x, anchor_y, history, view = source
    header = state.header[0]
    cell = y * header.column_count + x
    fuel, burned, barriers = scan_neighbours(state, cell)
    other_terrain = 0
    if not header.is_uniform:
        for direction in range(8):
            is_reachable = (fuel | burned) >> direction & 1
            other = get_neighbour(state, cell, direction) if is_reachable else np.uint64(cell)
            other_terrain |= (state.terrain_keys[other] != state.terrain_keys[np.uint64(cell)]) << direction

    if history != _STEADY or other_terrain:
        wavelet = grow_wavelet(wavelet, growth, now - since_min)
    obstacles = barriers | other_terrain if history != _MIXED else 0
    from_x, from_y = x - anchor_x, y - anchor_y
    while obstacles:
        step = np.uint64(count_trailing_zeros(obstacles))
        obstacles &= obstacles - 1
        view = narrow_view(view, from_x, from_y, from_x + STEP_X[step], from_y + STEP_Y[step])
    is_open_view = view[0] | view[1] | view[2] | view[3] == 0

    while fuel:
        direction = count_trailing_zeros(fuel)
        fuel &= fuel - 1
        step_x, step_y = STEP_X[np.uint64(direction)], STEP_Y[np.uint64(direction)]
        other = get_neighbour(state, cell, direction)
        to_x, to_y = from_x + step_x, from_y + step_y
        is_same_terrain = not other_terrain >> direction & 1
        if is_same_terrain and history != _MIXED:
            inherits, new_history = is_open_view or is_visible(view, to_x, to_y), history
        else:
            inherits, new_history = is_on_ray(step_x, step_y, to_x, to_y), _MIXED

        if state.arrival_min[other] < np.inf:
            slot = state.slots[np.uint64(state.slot_indices[other])]
            is_same_anchor = (slot.anchor_x == anchor_x) & (slot.anchor_y == anchor_y)
            if is_same_anchor & (slot.history != _MIXED) & (new_history != _MIXED):
                if inherits and not is_open_view:
                    merged_view = narrow_view(load_view(slot), to_x, to_y, view[0], view[1])
                    store_view(slot, narrow_view(merged_view, to_x, to_y, view[2], view[3]))
                continue
            new_growth = _load_growth(state, slot, fire)
        elif is_same_terrain:
            new_growth = growth
        else:
            new_growth = _scale_growth(
                _compute_growth(state, state.terrain_keys[other]), header.rate_factor[fire]
            )
        if new_growth[2] == 0:
            continue  # at or above the moisture of extinction
        if inherits and new_history == _STEADY:
            new_source = (POINT, since_min, anchor_x, anchor_y, new_history, view)
        elif inherits:
            new_source = (wavelet, now, anchor_x, anchor_y, new_history, view)
        else:
            new_source = (POINT, now, x, y, _STEADY if is_same_terrain else _MIXED, OPEN_VIEW)
        _relax_cell(state, x + step_x, y + step_y, direction, fire, new_source, new_growth, now)


@Kernel
def advance_fires(state: SpreadState, ignitions: Int32Array, until_min: float) -> float:
    """Let the cells `ignitions`, already marked as burned, spread from `until_min`, and burn what is due.

    Returns the time at which the next cell is due, or -inf if the call must be repeated with more slots.
    """
    header = state.header[0]
    ignition_index, terrain_key, unit_growth = 0, 0, POINT
    while header.heap_size + 8 <= len(state.slots):
        if ignition_index < len(ignitions):
            cell = to_int64(ignitions[ignition_index])
            ignition_index += 1
            if state.owner[cell] == NO_FIRE or state.slot_indices[cell] >= 0:
                continue
            state.slot_indices[cell] = 0
            y, fire = cell // header.column_count, to_int64(state.owner[cell])
            x = cell - y * header.column_count
            if state.terrain_keys[cell] != terrain_key:
                terrain_key = state.terrain_keys[cell]
                unit_growth = _compute_growth(state, terrain_key)
            growth = _scale_growth(unit_growth, header.rate_factor[fire])
            now = until_min
            source = (POINT, now, x, y, to_int64(_STEADY), OPEN_VIEW)
        elif header.heap_size:
            slot, cell = state.slots[np.uint64(state.heap[0].slot_index)], state.heap[0].key & KEY_CELL_MASK
            x, y, fire = to_int64(slot.x), to_int64(slot.y), to_int64(slot.fire)
            now = state.arrival_min[np.uint64(cell)]
            if now > until_min:
                return now
            remove_heap_entry(state, to_int64(0))
            _record_burn(state, cell, fire)
            growth = load_ellipse(slot.growth)
            wavelet, history = load_ellipse(slot.wavelet), to_int64(slot.history)
            anchor_x, anchor_y = to_int64(slot.anchor_x), to_int64(slot.anchor_y)
            source = (wavelet, slot.since_min, anchor_x, anchor_y, history, load_view(slot))
        else:
            return np.inf
        _spread_from_cell(state, x, y, fire, source, growth, now)
    return -np.inf


@Kernel
def are_on_grid(cells: Int32Array, cell_count: int) -> bool:
    is_valid = True
    for index in range(len(cells)):
        is_valid &= 0 <= cells[index] < cell_count
    return is_valid


@Kernel
def mark_burned(state: SpreadState, cells: Int32Array, fire: int, now: float) -> None:
    """Assign those of `cells` that have fuel to `fire`, without letting them spread."""
    header = state.header[0]
    header.fire_count = max(header.fire_count, fire + 1)
    for index in range(len(cells)):
        cell = to_int64(cells[index])
        if state.fuel_left[cell]:
            dequeue_cell(state, cell)
            state.arrival_min[cell], state.slot_indices[cell] = now, -1
            _record_burn(state, cell, fire)


@compile_inline
def _requeue_if_blocked(state: SpreadState, cell: int, now: float) -> bool:
    """Time a queued cell from its other burned neighbours, if a cut has closed its diagonal of entry."""
    slot = state.slots[state.slot_indices[cell]]
    x, y = to_int64(slot.x), to_int64(slot.y)
    burned = scan_neighbours(state, cell)[1]
    if burned >> (slot.entry_direction ^ 2) & 1:
        return False
    dequeue_cell(state, cell)
    while burned:
        direction = count_trailing_zeros(burned)
        burned &= burned - 1
        other = get_neighbour(state, cell, direction)
        if state.slot_indices[other] >= 0:
            from_x, from_y = x + STEP_X[direction], y + STEP_Y[direction]
            source = (POINT, state.arrival_min[other], from_x, from_y, to_int64(_MIXED), OPEN_VIEW)
            fire = to_int64(state.owner[other])
            _relax_cell(state, x, y, direction ^ 2, fire, source, _load_growth(state, slot, fire), now)
    return True


@Kernel
def cut_cells(state: SpreadState, cells: Int32Array, now: float) -> bool:
    """Make barriers of those of `cells` that have fuel. Returns whether another cell's time changed."""
    header = state.header[0]
    is_retimed = False
    for index in range(len(cells)):
        cell = to_int64(cells[index])
        if state.fuel_left[cell]:
            dequeue_cell(state, cell)
            header.cut_count += 1
            state.fuel_left[cell], state.spent_cells[-header.cut_count] = False, cell
            sides = scan_neighbours(state, cell)[0] & 0xF if header.heap_size else 0
            while sides:
                other = to_int64(get_neighbour(state, cell, count_trailing_zeros(sides)))
                sides &= sides - 1
                if state.arrival_min[other] < np.inf:
                    is_retimed |= _requeue_if_blocked(state, other, now)
    return is_retimed


@Kernel
def clear_fires(state: SpreadState) -> None:
    """Remove all fires and cuts, in a time proportional to the cells that they touched."""
    header = state.header[0]
    for index in range(header.burned_count):
        cell = np.uint64(state.spent_cells[index])
        state.arrival_min[cell], state.owner[cell], state.fuel_left[cell] = np.inf, NO_FIRE, True
    for index in range(header.cut_count):
        state.fuel_left[state.spent_cells[-1 - index]] = True
    for index in range(header.heap_size):
        state.arrival_min[state.heap[index].key & KEY_CELL_MASK] = np.inf
    for fire in range(header.fire_count):
        header.group[fire], header.cell_count[fire], header.has_escaped[fire] = fire, 0, 0
    for fire in range(MAX_FIRE_COUNT):
        header.rate_factor[fire] = 1
    header.burned_count = header.cut_count = header.heap_size = header.fire_count = 0


@Kernel
def set_calm_rates(state: SpreadState, moisture_pct: Moisture, scale: float, min_rate: float) -> None:
    """Tabulate `max(scale * calm m/min, min_rate)` by fuel and moisture level. `set_wind` must follow."""
    header = state.header[0]
    pct_1h, pct_10h, pct_100h, herb_pct, woody_pct = moisture_pct
    for fuel_index in range(header.first_fuel, header.stop_fuel):
        fuel = state.fuels[fuel_index]
        for level in range(header.first_level, header.stop_level):
            factor = level / MOISTURE_LEVELS_PER_UNIT
            rate, _ = _compute_calm_spread(
                fuel, factor * pct_1h, factor * pct_10h, factor * pct_100h, herb_pct, woody_pct
            )
            header.calm_cells_per_min[fuel_index, level] = max(scale * rate, min_rate)


@Kernel
def set_wind(state: SpreadState, kph: float, from_deg: float, now: float) -> None:
    """Retime the front. Each wavelet keeps the shape that it has reached, and grows on in the new wind."""
    header = state.header[0]
    header.wind_x, header.wind_y = -math.sin(math.radians(from_deg)), math.cos(math.radians(from_deg))
    for fuel_index in range(header.first_fuel, header.stop_fuel):
        fuel = state.fuels[fuel_index]
        header.wind_factor[fuel_index] = fuel.wind_coefficient * kph**fuel.wind_exponent
    terrain_key, unit_growth = 0, POINT
    for heap_index in range(header.heap_size):
        slot_index = state.heap[heap_index].slot_index
        slot = state.slots[slot_index]
        cell = slot.y * header.column_count + slot.x
        if state.terrain_keys[cell] != terrain_key:
            terrain_key = state.terrain_keys[cell]
            unit_growth = _compute_growth(state, terrain_key)
        growth = _scale_growth(unit_growth, header.rate_factor[slot.fire])
        wavelet = grow_wavelet(load_ellipse(slot.wavelet), load_ellipse(slot.growth), now - slot.since_min)
        store_ellipse(slot.wavelet, wavelet)
        store_ellipse(slot.growth, growth)
        slot.since_min, slot.history = now, max(to_int64(slot.history), _SAME_TERRAIN)
        offset_x, offset_y = float(slot.x - slot.anchor_x), float(slot.y - slot.anchor_y)
        minute = now + _compute_minutes_to(offset_x, offset_y, wavelet, growth, np.inf)
        state.arrival_min[cell] = max(minute, now)
        sift_up(state, heap_index, compute_heap_key(minute, cell), slot_index)


@Kernel
def compute_head_rate(state: SpreadState, terrain_key: int) -> float:
    """Compute the cells per minute across the map, in the direction in which the fire's ellipse drifts."""
    if terrain_key & 0xFFFF == 0:
        return 0.0
    growth = _compute_growth(state, terrain_key)
    drift = math.hypot(growth[0], growth[1])
    return drift / compute_minutes_from_point(growth[0], growth[1], growth) if drift else growth[2]
