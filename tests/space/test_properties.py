"""Generated search spaces: valid ones in many spellings, and damaged ones."""

import json
import re
from contextlib import chdir

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from raysearch import InputError
from raysearch._base.nested import dig
from raysearch._search.samplers.searcher import Searcher
from raysearch._space.loading import load_space
from raysearch._space.params.tree import Choice, fingerprint, values_in
from raysearch._space.yaml.document import read_document, to_yaml
from support import tell

MODEL = """
from typing import Literal
import raysearch

class Model(raysearch.Trainable):
    class Params(raysearch.Params):
        weight: float = 1
        width: int = 8
        label: str = "plain"
        flip: bool = True
        kind: Literal["off", "fast", "slow"] | None = None
        schedule: raysearch.Schedule = raysearch.Schedule(policy="cosine", base_lr=0.1)

    reset = step = evaluate = state_dict = load_state_dict = print
"""


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, database=None, deadline=None)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spaces")
    (folder / "model.py").write_text(MODEL)

    def load(content, *overrides):
        (folder / "s.yml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_space("s.yml", overrides)

    # Listing the installed packages would take most of the time.
    with chdir(folder):
        yield load


class Option(str):
    """A name whose case does not matter."""


def bounds(numbers):
    return st.lists(numbers, min_size=2, max_size=2).map(sorted)


def choices(values):
    return st.fixed_dictionaries({"choice": st.lists(values, min_size=1, max_size=3)})


def or_searched(values, *distributions):
    searched = st.tuples(st.one_of(choices(values), *distributions), st.none() | values)
    return values | searched.map(lambda s: s[0] if s[1] is None else s[0] | {"default": s[1]})


def real(numbers):
    kinds = st.sampled_from(["uniform", "loguniform"])
    return or_searched(numbers, st.builds(lambda kind, ends: {kind: ends}, kinds, bounds(numbers)))


SHARES = st.integers(1, 99).map(lambda n: n / 100)
RATES = st.builds(lambda n, e: float(f"{n}e-{e}"), st.integers(1, 99), st.integers(1, 7))
COUNTS = st.integers(1, 64) | st.sampled_from([1000, 20_000])
WIDTH = st.one_of(
    or_searched(COUNTS),
    st.builds(lambda k, b: {k: b}, st.sampled_from(["randint", "lograndint"]), bounds(COUNTS)),
    st.builds(lambda low, n, q: {"quniform": [low, low + n * q, q]}, COUNTS, COUNTS, COUNTS),
)
WEIGHT = real(RATES) | st.builds(lambda ends: {"loguniform": ends, "or": 0}, bounds(RATES))
BRANCHES = st.fixed_dictionaries(
    {Option("cosine"): st.fixed_dictionaries({}, optional={"final": real(SHARES)})},
    optional={
        Option("poly"): st.fixed_dictionaries({"power": real(SHARES)}),
        Option("multistep-poly"): st.fixed_dictionaries(
            {"gamma": real(SHARES), "power": SHARES, "milestones": st.lists(SHARES, max_size=2)}
        ),
    },
)
PARAMS = {
    "weight": WEIGHT,
    "width": WIDTH,
    "label": or_searched(st.sampled_from(["no", "on", "off", "été", "2024_01", "1.10", "1e3"])),
    "flip": or_searched(st.booleans()),
    "kind": or_searched(st.sampled_from(["off", "fast", "slow"]).map(Option)),
    "schedule": st.fixed_dictionaries(
        {"policy": st.fixed_dictionaries({"choice": BRANCHES})}, optional={"base_lr": real(RATES)}
    ),
}
SPACES = st.fixed_dictionaries(
    {
        "trainable": st.just("model.py:Model"),
        "steps": COUNTS.map(lambda n: 10 * n),
        "budget": st.fixed_dictionaries({"trials": COUNTS}),
        "params": st.fixed_dictionaries({}, optional=PARAMS),
    }
)


def spell(value, random, indent=None):
    """YAML for `value`, in a style drawn for each part. With no `indent`, on one line."""
    if isinstance(value, dict) and value and indent is not None and random.random() < 0.7:
        inner = indent + " " * random.randint(1, 4)
        return "".join(
            random.choice(["\n", "  \n", "\n\n", " # note\n"])
            + f"{indent}{spell(key, random)}: {spell(item, random, inner)}"
            for key, item in value.items()
        )
    if isinstance(value, dict):
        pairs = (f"{spell(key, random)}: {spell(item, random)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(spell(item, random) for item in value)}]"
    if isinstance(value, Option):
        forms = [value, value.title(), value.upper(), value.replace("-", "_")]
    elif isinstance(value, str):
        forms = [value, f"'{value}'", f'"{value}"']
    elif isinstance(value, bool):
        forms = ["true", "True", "on", "Yes"] if value else ["false", "FALSE", "off", "no"]
    elif isinstance(value, int):
        forms = [str(value), f"{value:_}", re.sub("000$", "e3", str(value))]
    else:
        forms = [repr(value), f"{value:.8f}", f"{value:.1e}", f"{value:.1E}"]
    return random.choice(forms)


def meaning(space):
    params = fingerprint(space.settings.params)
    return space.steps, space.settings.budget, params, fingerprint(space.defaults)


@seeded(60)
@given(SPACES, st.randoms(use_true_random=True), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_space_reads_the_same_however_it_is_spelt(load, data, random, encoding):
    clean = load(json.dumps(data))
    text = spell(data, random, "").replace("\n", random.choice(["\n", "\r\n"]))
    assert meaning(load(text.encode(encoding))) == meaning(clean)
    overrides = [f"params.{key}={spell(value, random)}" for key, value in data["params"].items()]
    assert meaning(load(json.dumps(data | {"params": {}}), *overrides)) == meaning(clean)
    assert meaning(load(clean.to_yaml())) == meaning(clean)


@seeded(40)
@given(st.fixed_dictionaries(PARAMS), st.sampled_from(["raysearch", "random"]))
def test_every_proposal_lies_in_its_space_and_validates(load, params, sampler):
    data = {"trainable": "model.py:Model", "steps": 100, "params": params}
    space = load(json.dumps(data), f"search.sampler={sampler}")
    proposer = Searcher(space, 6)
    for number in range(6):  # the last two come from the model
        params = proposer.propose()
        tell(proposer, number, params, {1: number % 4})
        assert space.spec.Params.model_validate(params).schedule.lr(0, space.steps) > 0
        for leaf, value in values_in(space.tree, params).items():
            if isinstance(leaf, Choice):
                assert value in leaf.values
            elif value != leaf.otherwise:
                assert leaf.low <= value <= leaf.high
                assert not leaf.integer or (value - leaf.low) % (leaf.q or 1) == 0


TEXTS = st.text(max_size=6) | st.sampled_from(
    ["tRuE", "nULL", "1e3", "0,5", "<<", "a \nb", "=", "-.INF"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@seeded(200)
@given(VALUES)
@example({"<<": ["tRuE", "a \nb", "a\u2028b", "${a}", "1_000", "~", "a: b", 1e-7], "b": "0,5"})
def test_what_we_write_reads_back(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "written.yml"
    path.write_text(to_yaml({"a": value}), "utf-8")
    assert repr(read_document(path).data) == repr({"a": value})


SWEEP = {
    "program": "model.py",
    "method": "bayes",
    "metric": {"name": "loss", "goal": "minimize", "target": 0.1},
    "run_cap": 9,
    "early_terminate": {"type": "hyperband", "max_iter": 27, "s": 2, "eta": 3},
    "parameters": {
        "a": {"distribution": "q_log_uniform_values", "min": 2, "max": 64, "q": 2},
        "b": {"values": [1, 2], "probabilities": [0.5, 0.5]},
        "c": {"parameters": {"d": {"distribution": "log_normal", "mu": 0, "sigma": 1}}},
    },
}
COMMAND = {
    "command": ["python", "model.py", "${params.a}"],
    "pattern": "(.)",
    "folder": ".",
    "steps": 9,
    "resources": {"gpus": 0.5, "cpus": 1},
    "budget": {"time": "1h", "trainings": 3},
    "search": {"sampler": {"name": "grid"}, "try_first": [{"a": 2}], "confirm": 1},
    "params": {"a": {"quniform": [1, 3, 0.5], "or": 0}, "b": {"choice": {"x": {"c": [1]}}}},
}
FILES = SPACES.map(json.dumps).map(json.loads) | st.just(SWEEP) | st.just(COMMAND)
ODD = st.sampled_from(
    [
        0,
        -1,
        1e-320,
        1e299,
        1e308,
        10**400,
        float("inf"),
        "",
        "~nobody/x",
        "a\0b",
        "x" * 5000,
        [],
        {},
    ]
)
JUNK = ODD | VALUES | st.dictionaries(st.sampled_from(["choice", "uniform", "default"]), VALUES)


def paths_in(node, at=()):
    items = enumerate(node) if isinstance(node, list) else node.items()
    for key, value in items:
        yield (*at, key)
        if isinstance(value, list | dict):
            yield from paths_in(value, (*at, key))


def loads_or_names_a_place(load, *arguments):
    try:
        load(*arguments)
    except InputError as error:
        message = str(error)
    else:
        return
    assert re.match(r"s\.yml|argument |'.*' is not KEY=VALUE", message, re.S), message


@seeded(150)
@given(FILES, st.randoms(use_true_random=True), JUNK)
def test_any_value_in_any_place_gives_a_space_or_our_error(load, data, random, junk):
    *parents, last = random.choice([*paths_in(data)])
    written = to_yaml([junk]).removeprefix("- ").strip()
    name = ".".join(map(str, (*parents, last)))
    loads_or_names_a_place(load, to_yaml(data), f"{name}={written}")
    for as_key in (False, True):
        changed = json.loads(json.dumps(data))
        block = dig(changed, parents)
        if as_key and isinstance(block, dict) and not isinstance(junk, list | dict):
            block[junk] = block.pop(last)
        else:
            block[last] = junk
        loads_or_names_a_place(load, to_yaml(changed))


MARKS = st.sampled_from([*"\t\n \"'\\[]{},:-#&*!|>%@?.0\0\xa0", "<<: ", "&a ", "*a", "\n---\n"])


@seeded(200)
@given(
    FILES,
    st.randoms(use_true_random=True),
    st.lists(MARKS.map(str.encode) | st.binary(max_size=4), min_size=1, max_size=3),
)
def test_damaged_text_gives_a_space_or_our_error(load, data, random, insertions):
    content = to_yaml(data).encode()
    for insertion in insertions:
        at = random.randrange(len(content))
        content = content[:at] + insertion + content[at + random.choice([0, 0, 1, 9]) :]
    loads_or_names_a_place(load, content)
