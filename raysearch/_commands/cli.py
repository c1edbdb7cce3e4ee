"""The command line. It only parses and calls, and imports the rest when a command needs it."""

import atexit
import gc
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from .._base.errors import InputError, StudyError
from .._base.files import user_path
from .._base.garbage import collect_rarely
from .._base.passwords import hide_password
from .._base.signals import STOPPED, handle_for_a_command

app = typer.Typer(
    help="Tune the learning-rate policies and loss weights of vision models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="KEY=VALUE", help="Override keys of the space, as in budget.trials=8."),
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The study folder. Default: one under studies/.")
]
StudyPath = Annotated[
    Path | None, typer.Argument(metavar="STUDY", help="A study folder. Default: the latest.")
]
Source = Annotated[
    Path, typer.Argument(metavar="STUDY_OR_EXPORT", help="An export, or a study for its winner.")
]
To = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Run failed trials again.")]
KeepScores = Annotated[
    bool,
    typer.Option(
        "--keep-scores", help="Say that an edit changes no score, so earlier trials can still win."
    ),
]
SpaceName = Annotated[
    str, typer.Argument(metavar="SPACE", help="A YAML file, a W&B sweep or a shipped name.")
]


@app.command()
def tune(
    space: SpaceName,
    overrides: Overrides = None,
    out: Out = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="RAY", help="Join this Ray cluster in place of starting one."),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Check the file and the data, print the plan, and stop."),
    ] = False,
    retry_failed: RetryFailed = False,
    keep_scores: KeepScores = False,
) -> None:
    """Run a study. The same command again resumes or extends it."""
    collect_rarely()
    from .._base.logs import terminal_log
    from .._space.loading import load_space

    with terminal_log():
        checked = load_space(space, overrides or ())
    from .. import _launch

    if dry_run:
        _launch.dry_run(checked, out, address)
    else:
        _launch.launch(checked, "tune", out, address, retry_failed, keep_scores)


@app.command()
def check(
    space: SpaceName,
    overrides: Overrides = None,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read this saved output, and run nothing.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print what was read as JSON.")] = False,
) -> None:
    """Rehearse the start of one trial in the foreground, and show what was seen of it."""
    from .._space.loading import load_space
    from .check import run_check

    raise typer.Exit(run_check(load_space(space, overrides or ()), log, as_json))


@app.command()
def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check this machine's GPUs, and that each built-in model's tuned step is right."""
    from .doctor import run_doctor

    raise typer.Exit(run_doctor(as_json))


@app.command()
def train(
    source: Annotated[
        str, typer.Argument(metavar="SPACE_OR_STUDY", help="A YAML file or a study folder.")
    ],
    overrides: Overrides = None,
    out: Out = None,
    retry_failed: RetryFailed = False,
    keep_scores: KeepScores = False,
    from_weights: Annotated[
        bool,
        typer.Option("--from-weights", help="Continue from the winner's model, up to `steps`."),
    ] = False,
) -> None:
    """Train once: a search space's defaults, or a study's winner."""
    from .. import _api

    _api.train(source, overrides or (), out, retry_failed, keep_scores, from_weights)


@app.command()
def confirm(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="A study folder.")],
    overrides: Overrides = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="The number of finalists.")] = 3,
    seeds: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="How many seeds. Default: 3, or 1 with --over or KEY=VALUE."
        ),
    ] = None,
    over: Annotated[
        str | None,
        typer.Option(metavar="NAME=A,B,C", help="Run on each value, as in fold=0,1,2,3,4."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="With KEY=VALUE, the new study's folder.")
    ] = None,
    address: Annotated[str | None, typer.Option(metavar="RAY", help="Join this cluster.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the cost, and stop.")] = False,
    retry_failed: RetryFailed = False,
    keep_scores: KeepScores = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Run the finalists and the defaults again: on fresh seeds, on folds, or with overrides."""
    collect_rarely()
    from . import confirm as _confirm

    if as_json and dry_run:
        raise InputError("Give --json or --dry-run, not both.")
    options = _confirm.Options(
        top=top,
        seeds=seeds,
        over=over,
        overrides=overrides or (),
        out=out,
        address=address,
        dry_run=dry_run,
        retry_failed=retry_failed,
        keep_scores=keep_scores,
    )
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        confirmed = _confirm.confirm(study, options)
    if as_json:
        print(json.dumps(_confirm.to_dict(confirmed), indent=2))


@app.command()
def add(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="A study folder.")],
    values: Annotated[
        list[str],
        typer.Argument(metavar="NAME=VALUE", help="Such as lr=0.01, or budget.trials=40."),
    ],
) -> None:
    """Queue a trial or change the budget, during a study or for its next run."""
    from . import steer as _steer

    _steer.add(study, values)


@app.command()
def stop(
    study: StudyPath = None,
    trial: Annotated[int | None, typer.Option(metavar="N", help="Stop only this trial.")] = None,
) -> None:
    """End one trial of a running study, or the study itself."""
    from .._study.folder import latest_study
    from . import steer as _steer

    _steer.stop(study or latest_study(), trial)


@app.command()
def compare(
    studies: Annotated[list[Path], typer.Argument(metavar="STUDY", help="Two or more folders.")],
    to: Annotated[Path | None, typer.Option(metavar="FILE", help="The page to write.")] = None,
) -> None:
    """Show studies side by side: their winners, their spaces and their progress."""
    from .compare import run_compare

    run_compare(studies, to)


@app.command()
def fetch(space: SpaceName, overrides: Overrides = None) -> None:
    """Download all the weights and data that a space names, for nodes with no internet."""
    from .._space.loading import load_space
    from . import fetch as _prefetch

    _prefetch.fetch(load_space(space, overrides or ()))


@app.command()
def show(
    study: StudyPath = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every trial as JSON.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every trial as CSV.")] = False,
    as_markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the table of results as Markdown.")
    ] = False,
    as_latex: Annotated[bool, typer.Option("--latex", help="Print that table as LaTeX.")] = False,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", "-c", metavar="NAME", help="Add a metric or a parameter."),
    ] = None,
    sort: Annotated[
        str | None,
        typer.Option(
            metavar="METRIC", help="Sort by this metric. NAME:max puts the highest first."
        ),
    ] = None,
) -> None:
    """Print a study's state and leaderboard, while it runs too."""
    from .._base.console import say, shown
    from .._study.results.study import read_study
    from .._study.results.table import write_csv
    from .._terminal.summary import print_study

    if as_json + as_csv + as_markdown + as_latex > 1:
        raise InputError("Give only one of --json, --csv, --markdown and --latex.")
    found = read_study(study)
    if as_json:
        print(json.dumps(found.to_dict(), indent=2))
    elif as_csv:
        write_csv(found.to_dict(), sys.stdout)
    elif as_markdown or as_latex:
        from .._export.saved import pick_trial
        from .._report import paper

        pick_trial(found, None)  # it says why there is no winner
        say((paper.markdown if as_markdown else paper.latex)(found).rstrip())
    else:
        say(f"Study: {shown(found.path)}")
        print_study(found, rows=30, columns=columns or (), sort=sort)


@app.command()
def report(
    study: StudyPath = None,
    to: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The file to write. Default: report.html in the study."),
    ] = None,
) -> None:
    """Write a study's HTML report, while it runs too. It is one file that works offline."""
    from .._base.console import say, shown
    from .._report.page import write_report
    from .._study.folder import latest_study

    if (to := to and user_path(to)) and to.is_dir():
        raise InputError(f"{to} is a folder. Give --to a file, such as {to / 'report.html'}.")
    say(f"HTML report: {shown(write_report(study or latest_study(), to))}")


@app.command()
def ui(
    study: StudyPath = None,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="The port. Default: 5000, or any that is free."),
    ] = None,
) -> None:
    """Serve a study's MLflow UI on this machine."""
    from .._study.folder import latest_study
    from .ui import serve_ui

    serve_ui(study or latest_study(), port)


@app.command()
def export(
    study: StudyPath = None,
    *,
    to: To,
    trial: Annotated[
        int | None, typer.Option(metavar="N", help="The trial to export. Default: the winner.")
    ] = None,
) -> None:
    """Write a trial's weights and parameters as a folder that stands alone."""
    from .._export.commands import run_export
    from .._study.results.study import read_study

    run_export(read_study(study), trial, to)


@app.command()
def predict(
    source: Source,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT|params.KEY=VALUE", help="Files, folders and overrides."),
    ] = None,
    *,
    to: To,
) -> None:
    """Write a model's results: samples, translations, detections or labels."""
    from .._export.commands import run_predict

    overrides = [word for word in inputs or () if word.startswith("params.") and "=" in word]
    run_predict(source, [Path(w) for w in inputs or () if w not in overrides], overrides, to)


@app.command()
def evaluate(
    source: Source,
    overrides: Overrides = None,
    split: Annotated[
        str | None, typer.Option(help="test or validation. Default: test, if there is any.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
) -> None:
    """Score a model on data that the search never saw."""
    from .._export.commands import run_evaluate

    run_evaluate(source, overrides or (), split, as_json)


@app.command()
def distance(
    real: Annotated[
        str,
        typer.Argument(metavar="REAL", help="The real pictures: a folder, or a glob in quotes."),
    ],
    generated: Annotated[
        str, typer.Argument(metavar="GENERATED", help="The generated pictures, in the same form.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Print kid, the distance between two sets of pictures, as the built-in models measure it."""
    collect_rarely()
    from .distance import run_distance

    run_distance(real, generated, as_json)


@app.command()
def inspect(
    weights: Annotated[
        str, typer.Argument(metavar="WEIGHTS", help="Weights, an export or a study.")
    ],
    to: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder to draw into. Default: inspect-NAME."),
    ] = None,
    layer: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="The layers to draw, as in 'blocks.0*'.")
    ] = None,
    planes: Annotated[int, typer.Option(min=1, help="The most planes to draw of each layer.")] = 64,
    image: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The picture whose feature maps are drawn.")
    ] = None,
) -> None:
    """List the keys and shapes of weights, and draw their kernels and feature maps."""
    from .._export.inspection import run_inspect

    run_inspect(weights, to, layer, planes, image)


@app.command()
def init(
    name: Annotated[
        str,
        typer.Argument(metavar="NAME", help="Your train.py, or a name such as adagan or class."),
    ],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- ARGS]", help="The arguments with which you run the script."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The file that holds the script's settings.")
    ] = None,
) -> None:
    """Write a search space for your script, or copy a shipped space or example here."""
    from .init import write_starter

    write_starter(name, arguments or (), config)


@app.command()
def params(
    name: Annotated[
        str, typer.Argument(metavar="TRAINABLE", help="A name, my_model.py:Class or a YAML file.")
    ],
) -> None:
    """List a trainable's parameters, with their defaults and help."""
    from .._terminal.params import print_params

    print_params(name)


@app.command()
def schema(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="TRAINABLE", help="Whose parameters to describe. Default: the built-in models."
        ),
    ] = None,
) -> None:
    """Print the JSON Schema of a search space, which gives an editor completion."""
    from .._space.schema import json_schema

    print(json.dumps(json_schema(name), indent=2))


def main() -> None:
    handle_for_a_command()
    atexit.register(gc.freeze)  # or Python takes seconds to walk all objects once more
    try:
        app(prog_name="raysearch")
    except SystemExit as ending:
        if ending.code == 130:
            _fail(STOPPED, 130)
        raise
    except InputError as error:
        _fail(f"Error: {error}", 2)
    except StudyError as error:
        _fail(f"Error: {error}", 1)
    except OSError as error:
        _fail(f"Error: {error}. Fix that, then run the same command again.", 1)


def _fail(message: str, status: int) -> None:
    from .._base.console import new_console, plain

    new_console(stderr=True).print(plain(hide_password(message), "red"), soft_wrap=True)
    sys.exit(status)
