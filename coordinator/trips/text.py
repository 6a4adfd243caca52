"""A plan, for a terminal."""

from coordinator.trips.records import Leg, Option, Plan


def describe(plan: Plan) -> str:
    lines = [f"Leaving {plan.depart:%a %Y-%m-%d %H:%M} ({plan.depart.tzinfo}). Options are not ranked."]
    for option in plan.options:
        lines += ["", _heading(option), f"  {_figures(option, plan.currency)}"]
        lines += [f"    {_leg(leg)}" for leg in option.legs if option.mode == "transit"]
    lines += [""] * bool(plan.notes) + plan.notes
    return "\n".join("".join(one if one.isprintable() else " " for one in line) for line in lines)


def _minutes(seconds: int) -> str:
    return f"{round(seconds / 60)} min"


def _distance(metres: int) -> str:
    return f"{metres} m" if metres < 1000 else f"{metres / 1000:.1f} km"


def _heading(option: Option) -> str:
    times = f"{option.depart:%H:%M}-{option.arrive:%H:%M}"
    return (
        f"{option.mode:<8}{times}  {_minutes(option.duration_s):>7}  {option.summary}"
        + " (live)" * option.live
    )


def _figures(option: Option, currency: str) -> str:
    figures = [_distance(option.distance_m), f"{option.cost:.2f} {currency}" if option.cost else "free"]
    if option.congestion_cost:
        figures.append(f"congestion cost {option.congestion_cost:.2f} {currency}")
    if option.mode == "transit":
        figures.append(f"{option.transfers} transfer{'' if option.transfers == 1 else 's'}")
        figures += [f"{_distance(option.walk_m)} on foot", f"{_minutes(option.wait_s)} waiting"]
    return ", ".join(figures)


def _leg(leg: Leg) -> str:
    if not leg.route:
        return f"{leg.depart:%H:%M}  walk {_distance(leg.distance_m)} to {leg.destination.name}"
    delay = f" ({round(leg.delay_s / 60):+} min)" if leg.delay_s else ""
    return f"{leg.depart:%H:%M}  {leg.mode} {leg.route.name}{delay} to {leg.destination.name}, at {leg.arrive:%H:%M}"
