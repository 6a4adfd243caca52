"""Finds a task by its name, among the built-in ones and the installed plug-ins. A job cannot name a file."""

import difflib
import importlib
import importlib.metadata
import importlib.util
import inspect
import sys
from pathlib import Path
from typing import Any

from edge_agent.tasks.definition import Task
from fleet_core.errors import InputError, fault_in
from fleet_core.job.spec import TRAFFIC

BUILT_IN = ("choice", "next-place", "places", "mode", "travel-time", "communities", "map-matching")
PLUG_INS = "wayside.tasks"  # the group of entry points

AnyTask = Task[Any, Any]


def find_task(name: str) -> AnyTask:
    """A built-in task is `TASK` in the module of its name."""
    if name in BUILT_IN:
        built_in: AnyTask = importlib.import_module(f"edge_agent.tasks.{name.replace('-', '_')}").TASK
        return built_in
    installed = importlib.metadata.entry_points(group=PLUG_INS)
    if name not in installed.names:
        known = [TRAFFIC, *BUILT_IN, *sorted(installed.names)]
        nearest = difflib.get_close_matches(name, known, n=len(known), cutoff=0)
        raise InputError(f"unknown task {name!r}. Choose {', '.join(nearest)}, or install its plug-in")
    kind = installed[name].load()
    if not _is_task(kind) or kind.name != name:
        raise InputError(f"the plug-in {installed[name].value} must be a wayside.Task whose name is {name!r}")
    task: AnyTask = kind()
    return task


def load_task_file(path: Path) -> AnyTask:
    """The one task that a user's own file defines, to try it before it is packaged."""
    module_name = f"wayside_task_{path.stem}"
    spec = importlib.util.spec_from_file_location(module_name, path)
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"{path}: no such file. Check the path")
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))
    try:
        spec.loader.exec_module(module)
        kinds = [kind for kind in vars(module).values() if _is_task(kind) and kind.__module__ == module_name]
        if len(kinds) != 1 or not all(hasattr(kinds[0], key) for key in ("name", "headline")):
            raise InputError(f"{path}: define one subclass of wayside.Task, with a name and a headline")
        task: AnyTask = kinds[0]()
    except InputError:
        raise
    except Exception as error:
        raise fault_in(path, error) from error
    finally:
        del sys.path[0]
    return task


def _is_task(kind: object) -> bool:
    return inspect.isclass(kind) and issubclass(kind, Task)
