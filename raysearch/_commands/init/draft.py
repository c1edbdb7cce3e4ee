"""Writes the search space for a script, and says what its user has yet to add."""

from typing import Any

from ..._space.loss_weights import may_be_in_a_loss, may_be_loss
from ..._space.yaml.document import to_yaml_line
from . import names, roles
from .code import Code
from .metric import Metric, choose_metric
from .settings import Found, Setting
from .survey import Survey

_NO_METRIC = "FILL_IN"
_EVALUATE = '# evaluate: [python, eval.py, "${checkpoint}"]    # prints the score of a saved model'
_EACH_EPOCH = {"eval_strategy": "epoch", "save_strategy": "epoch"}
"""Hugging Face's Trainer validates only if it is told to."""


class Draft:
    """The text of a search space, with the names that it searches and advice on what it lacks."""

    def __init__(self, survey: Survey, found: Found) -> None:
        self._survey, self._found, code = survey, found, Code(survey)
        self._command = survey.command
        self._params: list[str] = []
        self._used: set[Setting] = set()
        self.searched: list[str] = []
        self.advice: list[str] = []

        self._metric = self._sound(choose_metric(survey, found, code))
        self._length = roles.find_length(found.settings, self._metric, code)
        self._add_searched()
        self._add_fixed()
        keys = [*self._metric_lines(), self._steps_line(), *self._resume_lines()]
        self._add_optional()
        config = [_line("config", found.config.as_posix())] if found.config else []
        lines = [_line("command", self._command), *config, *keys, "params:"]
        self.text = "\n".join([*lines, *(f"  {line}" for line in self._params), ""])

    def _sound(self, metric: Metric | None) -> Metric | None:
        """Networks that train against each other have losses that say nothing of their quality."""
        if not metric or metric.says_held_out or metric.is_seen:
            return metric
        is_loss = names.kind_of_metric(metric.name) == "loss"
        may_be_adversarial = self._survey.answer.optimizer_count != 1
        if is_loss and may_be_adversarial:
            return None
        return metric if metric.is_shown or metric.is_held_out else None

    def _add_searched(self) -> None:
        survey, metric = self._survey, self._metric
        settings = [setting for setting in self._found.settings if not setting.is_fixed]
        ranges = roles.find_rates(settings, survey) | roles.find_decays(settings, survey)
        ranges = roles.find_weights(settings) | ranges
        is_score = bool(metric and metric.role != "train")
        is_score &= not (metric and may_be_loss(metric.written, metric.mode))
        held = []
        for setting in (setting for setting in settings if setting in ranges):
            if may_be_in_a_loss(setting.name) and not is_score:
                held.append(f"# {_line(setting.name, ranges[setting])}")
                self._used.add(setting)
            else:
                self.searched.append(setting.name)
                self._pass(setting, ranges[setting])
        if held:
            self._params += [
                "# A loss may hold these weights, and then the least would win. To search them,",
                "# name a metric without them, or score the saved model by `evaluate`:",
                *held,
            ]
            self.advice.append("Its loss weights are left as comments until a score ranks trials.")
        elif not self.searched:
            self.advice.append(
                "No learning rate or loss weight was found among its settings. Add what to search "
                "under params, as in lr: {loguniform: [1e-4, 1e-1]}."
            )

    def _add_fixed(self) -> None:
        required, has_seed = [], False
        for setting in self._found.settings:
            name = names.last_part(setting.name)
            is_plain = not setting.flag or setting.flag.form == "value"
            may_split_data = "data" in setting.name.lower()
            if setting in self._used or setting.is_fixed:
                continue
            if self._length and setting == self._length.follows:
                self._pass(setting, "${steps}")
            elif names.SEED.fullmatch(name) and is_plain and not (has_seed or may_split_data):
                has_seed = True
                self._pass(setting, "${seed}")
            elif names.OUTPUT.fullmatch(name) and setting.flag and not setting.value:
                self._pass(setting, "${trial_dir}")
            elif name in _EACH_EPOCH and setting.flag and not self._is_given(setting):
                self._pass(setting, _EACH_EPOCH[name])
            elif setting.required:
                required.append(setting.flag.spelling if setting.flag else setting.name)
                if not (self._found.config and setting.flag):
                    self._params.append(f"{_line(setting.name, None)}    # required: fill it in")
        if required:
            self.advice.append(
                f"The script also needs {', '.join(required)}. Fill that in or, for a better "
                "draft, delete this one and give it after two hyphens: "
                f"raysearch init {self._survey.script} -- ARGUMENTS"
            )

    def _add_optional(self) -> None:
        unused = (s for s in self._found.settings if s not in self._used and not s.is_fixed)
        lines = [
            f"# {_line(setting.name, distribution)}"
            for setting in unused
            if (distribution := roles.optional_range(setting))
            if not (self._found.config and setting.flag)
        ]
        if lines:
            self._params += ["# These can be searched too, at the cost of more trials:", *lines]

    def _pass(self, setting: Setting, value: Any) -> None:
        """With a `config`, parameters are its keys, so a flag is written into the command."""
        self._used.add(setting)
        self._remove_from_command(setting)
        if not (self._found.config and setting.flag):
            self._params.append(_line(setting.name, value))
            return
        if isinstance(value, dict):
            self._params.append(_line(setting.name, value))
            value = f"${{params.{setting.name}}}"
        self._command += [setting.flag.spelling, value] if setting.flag.options else [value]

    def _is_given(self, setting: Setting) -> bool:
        options = setting.flag.options if setting.flag else ()
        return any(word.partition("=")[0] in options for word in self._command)

    def _remove_from_command(self, setting: Setting) -> None:
        """A value that the user gave has become the default, and must not be passed twice."""
        options = setting.flag.options if setting.flag else (setting.name, f"--{setting.name}")
        words = self._command
        for index in reversed(range(2, len(words))):
            option, equals, _ = words[index].partition("=")
            if option in options:
                del words[index : index + (1 if equals else 2)]

    def _metric_lines(self) -> list[str]:
        if not (metric := self._metric):
            self.advice.append(
                "No validation metric was found. Name the one that it gives under `metric`, or add "
                "a command that scores a saved model under `evaluate`."
            )
            return [f"metric: {_NO_METRIC}    # required", "mode: min", _EVALUATE]
        remark = "" if metric.is_seen else "    # from its code: `raysearch check` tries it"
        lines = [_line("metric", metric.written) + remark, _line("mode", metric.mode)]
        if not names.kind_of_metric(metric.name):
            lines[0] += "    # what its main returns"
            self.advice.append("If a higher value from its `main` is better, write `mode: max`.")
        elif metric.role == "train" or (not metric.role and may_be_loss(metric.name, metric.mode)):
            self.advice.append(
                f"It seems to measure {metric.written} on its training data, which favours the "
                "trial that overfits. Name a validation metric, or add a command under `evaluate`."
            )
            lines.append(_EVALUATE)
        return lines

    def _steps_line(self) -> str:
        if not self._length:
            return "# steps: 10    # its reports in a full trial; this turns early stopping on"
        why = self._length.why or "if it makes one an epoch"
        return f"steps: {self._length.steps}    # reports in a full trial: {why}"

    def _resume_lines(self) -> list[str]:
        setting = roles.find_resume(self._found.settings)
        if not (setting and self._length and self._metric):
            return []
        if setting.flag:
            is_switch = setting.flag.form == "switch"
            words = [setting.flag.spelling, *([] if is_switch else ["${checkpoint}"])]
        elif self._survey.parser.hydra:
            words = [f"{setting.name}='${{checkpoint}}'"]  # Lightning's names hold a `=`
        else:
            return []
        forkable = [_line("search", {"forkable": self.searched})] if self.searched else []
        return [f"{_line('resume', words)}    # lets trials pause and fork", *forkable]


def _line(key: str, value: Any) -> str:
    """Writes a key and its value on one line."""
    return to_yaml_line({key: value}).removeprefix("{").removesuffix("}")
