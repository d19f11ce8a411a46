import pytest

from gpserve.api.query_string import parse_options
from gpserve.schemas.optimisation import SuggestOptions


@pytest.mark.parametrize("name", ["cost", "Sepal.Width", "a.min"])
def test_mapping_values_are_parsed_from_dotted_keys(name):
    pairs = [
        (f"constraints.{name}.min", "1"),
        (f"constraints.{name}.max", "2.5"),
        (f"objectives.{name}", "maximize"),
    ]
    assert parse_options(pairs, SuggestOptions) == {
        "constraints": {name: {"min": 1, "max": 2.5}},
        "objectives": {name: "maximize"},
    }


def test_mapping_value_is_parsed_from_json_under_dotted_name():
    options = parse_options([("constraints.Sepal.Width", '{"min": 1}')], SuggestOptions)
    assert options == {"constraints": {"Sepal.Width": {"min": 1}}}
