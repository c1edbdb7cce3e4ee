"""A trained model as it is stored: a trial of a study, or an export."""

import json
import os
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._base.errors import InputError
from .._base.files import user_path
from .._space.loading import resolve_space
from .._space.space import Space
from .._space.yaml.document import Document, Place, read_document
from .._study.folder import is_study
from .._study.problem.moves import beside_study
from .._study.provenance import checked_source
from .._study.results.study import StudyResults, Trial, read_study
from .._trainable.trainable import Trainable
from .._trainable.user_code import find_trainable, in_file, registered_trainables
from .._worker import generators

EXPORT_FORMAT = 1
FACTS, SPACE, WEIGHTS = "export.json", "space.yml", "weights.safetensors"


@dataclass(frozen=True)
class Saved:
    """A class's trained model, with all that loading it takes."""

    space: Space
    """With every parameter fixed."""
    state: Any
    seed: int
    data: Any
    """The fingerprint of the data that the search used."""

    def load(self, device: Any = None) -> Trainable:
        import torch

        model = find_trainable(self.space.settings.trainable)()
        model.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        model.steps = self.space.steps
        with chdir(self.space.folder):
            generators.seed(self.space.settings.search.seed)  # `setup` may draw its data
            model.load_export(self.space.example, self.state, self.seed)
        return model


def load_model(
    source: str | os.PathLike[str], *, overrides: Sequence[str] = (), device: Any = None
) -> Any:
    """Load the trainable of an export, or of a study's winner, with its weights.

    `overrides` are `params.KEY=VALUE`. The device is a GPU if there is one. As before a trial, the
    global random generators are seeded. An export of a user's own trainable runs that code.

        images = load_model("model").infer(16)
    """
    return read_saved(Path(source), overrides).load(device)


def read_saved(source: Path, overrides: Sequence[str]) -> Saved:
    from .._trainable.readers.state_file import load_checkpoint

    source = user_path(source)
    if is_study(source):
        study = read_study(source)
        return saved_trial(study, pick_trial(study, None), overrides)
    if source.exists() and not (source / FACTS).exists():
        for name, trainable in registered_trainables():
            if (params := trainable.params_for(source.resolve())) is not None:
                data = {"trainable": name, "steps": 1, "params": params}
                document = Document(data, {(): Place(str(source), Path.cwd())})
                return Saved(resolve_space(name, document, overrides), None, 0, None)
        if source.is_file():
            from .._trainable.readers.weights import read_weights

            read_weights(source)  # a damaged file is told its own fault
    try:
        facts = json.loads((source / FACTS).read_bytes())
        version = int(facts["format"])
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(
            f"{source} is neither a study nor a whole export, nor weights that can predict as they "
            "are. Name a folder that `raysearch tune` or `raysearch export` wrote."
        ) from None
    if version > EXPORT_FORMAT:
        raise InputError(
            f"{source} is an export of format {version}, and this raysearch reads up to "
            f"{EXPORT_FORMAT}. Upgrade raysearch."
        )
    if not (source / SPACE).exists() and (source / "params.json").exists():
        raise InputError(f"{source} was trained by your own loop, so only your code can load it.")
    space = resolve_space(source.name, read_document(source / SPACE), overrides)
    return Saved(space, load_checkpoint(source / WEIGHTS), facts.get("seed", 0), facts.get("data"))


def saved_trial(study: StudyResults, trial: Trial, overrides: Sequence[str]) -> Saved:
    """Reads a trial's weights, with the copy of the user's code that it ran."""
    from .._trainable.readers.state_file import load_checkpoint

    space = trial_space(study, trial, overrides, as_it_ran=True)
    if space.kind.has_own_loop:
        raise InputError(
            "This model was trained by your own loop, so only your code can load it. "
            "`raysearch export` gives its parameters and what it saved."
        )
    if trial.checkpoint is None:
        raise InputError(
            f"Trial {trial.number} has no checkpoint. It never reported, or keep_trials dropped "
            "it. `raysearch train STUDY` trains a study's winner again."
        )
    study.files(trial).check_model(study.scored_report(trial))
    with chdir(space.folder):
        trainable = find_trainable(space.settings.trainable)
        state = trainable.export(space.example, load_checkpoint(trial.checkpoint))
    return Saved(space, state, trial.seed, study.manifest.identity.get("params.data"))


def pick_trial(study: StudyResults, number: int | None) -> Trial:
    if number is None:
        if study.best is None:
            unfinished = f"{study.path} has no complete trial yet. Resume `raysearch tune`."
            raise InputError(study.why_no_winner or unfinished)
        return study.best
    if not 0 <= number < len(study.trials):
        raise InputError(f"There is no trial {number}. The last is {len(study.trials) - 1}.")
    return study.as_scored(study.trials[number])


def trial_space(
    study: StudyResults,
    trial: Trial,
    overrides: Sequence[str],
    as_it_ran: bool = False,
    replay: bool = False,
) -> Space:
    """Returns the study's space with every parameter fixed as in one trial.

    Those of a fork are its last or, with `replay`, its first and the recipe that changes them.
    """
    document = stored_document(study, trial, as_it_ran)
    keys = study.training_keys(trial) if replay else {"params": trial.params}
    document.data |= {"recipe": None, **beside_study(keys, study.manifest, study.path)}
    search = document.data["search"]  # the rest of it speaks of ranges that are now gone
    document.data["search"] = {key: search[key] for key in ("seed", "score") if key in search}
    if any(text.startswith(("steps=", "epochs=")) for text in overrides):
        del document.data["report_every"]
    return resolve_space(study.manifest.name, document, overrides).as_one_run()


def stored_document(study: StudyResults, trial: Trial, as_it_ran: bool = False) -> Document:
    """Returns the study's space, with the trial's copy of the code if the user's own is gone."""
    folder, manifest = study.folder, study.manifest
    document = folder.read_space()
    document.data["params"] = beside_study(document.data.get("params", {}), manifest, study.path)
    if (place := in_file(document.data.get("trainable"))) and (as_it_ran or not place[0].exists()):
        copy = checked_source(folder, study.records[trial.number].source) / place[0].name
        document.data["trainable"] = f"{copy}:{place[1]}"
    home = Path(beside_study(manifest.folder, manifest, study.path))
    document.data.pop("folder", None)
    document.places = {(): Place(str(study.path), home if home.is_dir() else study.path)}
    return document
