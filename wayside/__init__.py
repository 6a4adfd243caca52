"""The front door: the command, the Python API, simulation and reports.

The names below load on first use, so that importing this package needs no extra and takes no time.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edge_agent.rounds.learner import Learner
    from edge_agent.tasks.definition import Context, Dataset, Task, TaskData
    from edge_agent.tasks.examples import Examples, Parts
    from fleet_core.errors import InputError
    from model_export.recipe import Recipe
    from wayside.matching import match_files
    from wayside.report.summary import Report
    from wayside.simulation.run import simulate
    from wayside.simulation.settings import load_simulation

__all__ = [
    "Context",
    "Dataset",
    "Examples",
    "InputError",
    "Learner",
    "Parts",
    "Recipe",
    "Report",
    "Task",
    "TaskData",
    "load_simulation",
    "match_files",
    "simulate",
]

_HOMES = {
    **dict.fromkeys(("Context", "Dataset", "Task", "TaskData"), "edge_agent.tasks.definition"),
    **dict.fromkeys(("Examples", "Parts"), "edge_agent.tasks.examples"),
    "match_files": "wayside.matching",
    "Learner": "edge_agent.rounds.learner",
    "Recipe": "model_export.recipe",
    "InputError": "fleet_core.errors",
    "Report": "wayside.report.summary",
    "load_simulation": "wayside.simulation.settings",
    "simulate": "wayside.simulation.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wayside' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
