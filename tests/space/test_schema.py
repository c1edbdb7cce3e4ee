import jsonschema
import pytest

from raysearch._commands.init import shipped_examples
from raysearch._space.loading import shipped_spaces
from raysearch._space.schema import json_schema
from raysearch._space.yaml.document import read_document
from raysearch._terminal.params import print_params


@pytest.fixture(scope="module")
def validator():
    return jsonschema.Draft202012Validator(json_schema(None))


def test_every_shipped_space_fits_the_schema(validator):
    examples = [file for folder in shipped_examples().values() for file in folder.glob("*.yml")]
    for file in (*shipped_spaces().values(), *examples):
        validator.validate(read_document(file).data)


@pytest.mark.parametrize(
    "mistake",
    [
        {"budgte": {}},
        {"params": {"bacth": 8}},
        {"params": {"batch": "many"}},
        {"params": {"schedule": {"base_lr": {"loguniform": [1]}}}},
    ],
)
def test_the_schema_refuses_a_mistake(validator, mistake):
    assert not validator.is_valid({"trainable": "adagan", **mistake})


def test_params_lists_defaults_and_help(toy, capsys):
    print_params("line.yml")
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "schedule.base_lr float 0.01 The rate that the policy scales." in lines
    assert "width int 1" in lines
