"""`edge-sc train`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from edge_sc.cli.evaluate import print_accuracies
from edge_sc.cli.options import DataArgument, OutputDirectoryOption
from edge_sc.cli.training_options import ARCHITECTURE_HELP, DeviceOption, EpochsOption, SeedOption, build_preset
from edge_sc.errors import UserError
from edge_sc.formats.rows import Format


def train(
    data: DataArgument,
    arch: Annotated[str, Option(help=ARCHITECTURE_HELP)],
    out: OutputDirectoryOption,
    epochs: EpochsOption = None,
    batch_size: Annotated[int | None, Option(min=2, show_default="the architecture's")] = None,
    learning_rate: Annotated[float | None, Option(min=0, max=1, show_default="the architecture's")] = None,
    augment: Annotated[
        bool | None,
        Option(help="Mix sounds; vary speed, room, level, noise and microphone.", show_default="the architecture's"),
    ] = None,
    variants: Annotated[
        int, Option(min=1, help="Crops of each clip for a teacher to judge, on average. Further epochs reuse them.")
    ] = 10,
    init: Annotated[
        str | None, Option(help="A model or a DeiT to start from, or `none`.", show_default="DeiT for FRITO")
    ] = None,
    teacher: Annotated[list[str] | None, Option(help="A model to learn from beside the labels. Repeatable.")] = None,
    unlabelled: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="More audio, for the teacher to label.")
    ] = None,
    microphones: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="Microphone impulse responses.")
    ] = None,
    cache: Annotated[Path | None, Option(help="Keep the decoded audio here, for other runs to share.")] = None,
    cross_validate: Annotated[
        bool, Option("--cross-validate", help="Train OUT/fold-N for each of the set's folds, and score them.")
    ] = False,
    time_limit: Annotated[
        float | None, Option(min=0, metavar="MINUTES", help="Shorten the schedule to end within this time.")
    ] = None,
    use_compiler: Annotated[
        bool, Option("--compile", help="Use torch.compile, which pays in long runs on a GPU.")
    ] = False,
    seed: SeedOption = 0,
    device: DeviceOption = "cpu",
) -> None:
    """Train a model. Run the same command again to resume."""
    from edge_sc.evaluation.datasets import load_clips, select_split

    clips = load_clips(data)
    preset = build_preset(arch, epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, augment=augment)
    if init is not None:
        preset = replace(preset, init=None if init == "none" else init)
    if microphones and not preset.augment:
        raise UserError(f"--microphones needs --augment, which {arch} does not have by default")

    from edge_sc.engine.model import Model
    from edge_sc.evaluation.cross_validation import evaluate_folds
    from edge_sc.evaluation.metrics import evaluate_clips
    from edge_sc.training.options import TrainingOptions
    from edge_sc.training.train import train_fold_models, train_model

    options = TrainingOptions(
        seed=seed,
        device=device,
        variants=variants,
        teachers=tuple(teacher or ()),
        unlabelled=unlabelled,
        microphones=microphones,
        cache=cache,
        time_limit_s=None if time_limit is None else 60 * time_limit,
        use_compiler=use_compiler,
    )
    if cross_validate:
        train_fold_models(clips, preset, options, out)
        print_accuracies(evaluate_folds(clips, out), len(clips), Format.table)
        return
    directory = train_model(clips, preset, options, out)
    if directory and any(clip.split == "test" for clip in clips):
        test_clips = select_split(clips, "test")
        print_accuracies(evaluate_clips(Model(directory), test_clips), len(test_clips), Format.table)
