"""Task `map-matching`: from operators' sparse, noisy traces to the routes that people drove."""

from typing import Any


def __getattr__(name: str) -> Any:
    """`TASK` loads on first use, since matching alone needs none of the parties' libraries."""
    if name != "TASK":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from edge_agent.tasks.map_matching.definition import MapMatching

    return MapMatching()
