"""From a model's name to its artifact. Torch is imported only when something has to be built."""

import dataclasses
import difflib
import importlib
import inspect
import pkgutil
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError, fault_in
from model_export import models
from model_export.cache import cached

if TYPE_CHECKING:
    from model_export.recipe import Recipe

Builder = Callable[..., "Recipe"]
ASKED = "asked for"  # among the options: the names of those that a user gave


def build_artifact(
    model: str,
    *,
    task: str | None = None,
    seed: int = 0,
    per_example: bool = False,
    asked: Mapping[str, object] = {},
    **options: Any,
) -> Artifact:
    """Exports a built-in model, the task's "default", or `file.py:function`, with the options it accepts.

    Those that a user `asked` for override the others, and the model must accept them.
    """
    if asked:
        options |= {**asked, ASKED: ",".join(sorted(asked))}
    if _is_file(model):
        # A user's code may read anything, so it always runs, and the key is what it then computes.
        with open_recipe(model, task=task, seed=seed, **options) as (name, recipe):
            from model_export.exporter.assembly import export, fingerprint

            request = repr((name, per_example, fingerprint(recipe, name)))
            return cached(request, lambda: export(recipe, name, per_example=per_example))

    def build() -> Artifact:
        with open_recipe(model, task=task, seed=seed, **options) as (name, recipe):
            from model_export.exporter import export

            return export(recipe, name, per_example=per_example)

    if not all(isinstance(value, int | float | str | None) for value in options.values()):
        return build()  # the repr of an array, say, does not identify it
    return cached(repr((model, task, seed, per_example, sorted(options.items()))), build)


@contextmanager
def open_recipe(
    model: str, *, task: str | None = None, seed: int = 0, **options: Any
) -> Iterator[tuple[str, "Recipe"]]:
    """The model's name and recipe. Within the block, a user's file can import its neighbours."""
    # Telemetry must be off before a user's file can import onnxruntime.
    importlib.import_module("fleet_core.artifact.runtime")
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % (1 << 64))
        if _is_file(model):
            file, function = _locate(model)
            with _beside(file):
                recipe = _checked(_run_file(file, function, options), model, task)
                yield function, _completed(recipe, model, options)
        else:
            name, builder = _find_built_in(model, task)
            yield name, _checked(_call(builder, options), name, task)


def built_in_models() -> dict[str, dict[str, Builder]]:
    """For each task, its models by name, with the default first. This imports torch."""
    return {task: module.MODELS for task, module in _task_modules().items() if hasattr(module, "MODELS")}


def _task_modules() -> dict[str, ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(models.__path__)]
    return {name.replace("_", "-"): importlib.import_module(f"{models.__name__}.{name}") for name in names}


def _completed(recipe: "Recipe", model: str, options: dict[str, Any]) -> "Recipe":
    """Lets the task's module check a user's recipe, and fill in what its devices need to know."""
    complete = getattr(_task_modules().get(recipe.task or ""), "complete", None)
    try:
        return (
            cast("Recipe", _call(partial(complete, recipe), {**options, ASKED: ""})) if complete else recipe
        )
    except InputError as error:
        raise InputError(f"{model}: {error}") from None


def _is_file(model: str) -> bool:
    return ":" in model or model.endswith(".py")


def _find_built_in(model: str, task: str | None) -> tuple[str, Builder]:
    by_task = built_in_models()
    if model == "default":
        if task not in by_task:
            raise InputError(
                f"the default model depends on the task. Give --task, one of {', '.join(by_task)}"
            )
        return next(iter(by_task[task].items()))
    builders = {name: builder for table in by_task.values() for name, builder in table.items()}
    if model not in builders:
        names = difflib.get_close_matches(model, builders, n=len(builders), cutoff=0)
        raise InputError(f"unknown model {model!r}. Choose {', '.join(names)}, or give file.py:function")
    return model, builders[model]


def _locate(model: str) -> tuple[Path, str]:
    file, _, function = model.rpartition(":")
    if not function.isidentifier():
        raise InputError(f"{model}: name the function that returns the Recipe, as in model.py:build")
    if not Path(file).is_file():
        raise InputError(f"{file}: no such file. Check the path")
    return Path(file), function


@contextmanager
def _beside(file: Path) -> Iterator[None]:
    """Puts the file's folder on the path, and afterwards forgets what came from it, so that edits count."""
    folder, before, bytecode = file.resolve().parent, set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # bytecode is matched to its source only to the second
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = bytecode
        sys.path.remove(str(folder))
        for name in set(sys.modules) - before:
            top = name.partition(".")[0]
            source = Path(getattr(sys.modules[name], "__file__", None) or "")
            if top not in before and (source.is_relative_to(folder / top) or source == folder / f"{top}.py"):
                del sys.modules[name]


def _run_file(file: Path, function: str, options: dict[str, Any]) -> object:
    try:
        builder = runpy.run_path(str(file), run_name="wayside_model").get(function)
        if not callable(builder):
            raise InputError(f"{file}: it defines no function {function!r}. Check the name after the colon")
        return _call(builder, options)
    except InputError:
        raise
    except Exception as error:
        raise fault_in(file, error) from error


def _call(builder: Callable[..., object], options: dict[str, Any]) -> object:
    accepted = inspect.signature(builder).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
    for name in options.get(ASKED, "").split(","):
        if name and not (takes_all or name in accepted):
            raise InputError(f"the model has no option {name!r}. It takes {', '.join(accepted) or 'none'}")
    taken = options.keys() - {ASKED} if takes_all else options.keys() & accepted
    return builder(**{name: options[name] for name in taken})


def _checked(recipe: object, name: str, task: str | None) -> "Recipe":
    from model_export.recipe import Recipe

    if not isinstance(recipe, Recipe):
        raise InputError(f"{name} returned a {type(recipe).__name__}. Return a model_export.recipe.Recipe")
    if task and recipe.task and task != recipe.task:
        raise InputError(f"{name} is a model for {recipe.task}, not for {task}. Choose another model")
    return dataclasses.replace(recipe, task=recipe.task or task)
