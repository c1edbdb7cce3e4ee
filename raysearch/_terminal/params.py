"""`raysearch params`: a trainable's parameters, with their defaults and help."""

from rich.table import Table

from .._base.console import number, plain, say
from .._base.nested import MISSING
from .._space.schema import list_params, spec_of
from .._trainable.spec import OwnLoop


def print_params(name: str) -> None:
    spec = spec_of(name)
    if issubclass(spec, OwnLoop):
        say("A function or a program is given whatever the search space has under `params`.")
        return
    table = Table("parameter", "type", "default", "meaning", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    table.columns[1].max_width = table.columns[2].max_width = 24
    for path, kind, default, text in list_params(spec):
        if kind == "block":
            table.add_row(plain(f"{path}:", "bold"), "", "", plain(text))
        else:
            shown = "required" if default is MISSING else number(default)
            table.add_row(*map(plain, (path, kind, shown, text)))
    say(table)
    modes = {spec.metric: spec.mode, **spec.metrics}
    say(f"\nMetrics, the default first: {', '.join(f'{n} ({m})' for n, m in modes.items())}")
