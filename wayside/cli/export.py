"""`wayside export`: from a PyTorch model to an artifact folder."""

from pathlib import Path
from typing import Annotated, Any

import typer


def export(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A built-in name, or file.py:function.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    task: Annotated[str | None, typer.Option(help="The task; with MODEL 'default', picks its model.")] = None,
    seed: Annotated[int, typer.Option(help="Seeds PyTorch before the model is built.")] = 0,
    sensors: Annotated[
        int | None, typer.Option(min=1, help="The most sensors on one device, for models that ask.")
    ] = None,
    per_example: Annotated[
        bool, typer.Option("--per-example", help="Add the step that clips each example's gradient.")
    ] = False,
    classic: Annotated[
        bool, typer.Option("--classic", help="Add the onnxruntime-training set, in DIR/classic.")
    ] = False,
) -> None:
    """Export a model's whole training step, checked against autograd."""
    from fleet_core.artifact.bundle import pack_artifact
    from fleet_core.artifact.folder import save_artifact
    from model_export.catalog import build_artifact, open_recipe

    options: dict[str, Any] = {} if sensors is None else {"sensors": sensors}
    artifact = build_artifact(model, task=task, seed=seed, per_example=per_example, **options)
    if classic:
        from model_export.classic.bridge import write_classic_set

        with open_recipe(model, task=task, seed=seed, **options) as (name, recipe):
            write_classic_set(recipe, name, out / "classic")
    save_artifact(artifact, out)
    manifest = artifact.manifest
    print(
        f"Wrote {manifest.name} to {out}: {manifest.shared:,} shared and {manifest.size - manifest.shared:,} "
        f"personal weights. Its graphs take {len(pack_artifact(artifact)):,} bytes on the wire."
    )
