"""Planner faults that a scenario can switch on. Each changes one decision of the fireboss."""

BLIND_REPLAN = "blind_replan"
KEEPS_CREW = "keeps_crew"
STALE_WIND = "stale_wind"
MINUTES_FOR_HOURS = "minutes_for_hours"
IGNORES_FUEL = "ignores_fuel"

FAULTS = {
    BLIND_REPLAN: "`rm` chooses its plan from the available bulldozers and the wind alone",
    KEEPS_CREW: "`rm` does not release the old plan's bulldozers",
    STALE_WIND: "projections use the wind from when the fire was first reported",
    MINUTES_FOR_HOURS: "projections look minutes ahead where they should look hours",
    IGNORES_FUEL: "a fuel truck is sent only once a bulldozer is dry",
}
