import re
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

import harvey_lab

PAGE = (Path(__file__).parents[1] / "docs/reference/python.md").read_text()
DECLARED = {name: getattr(harvey_lab, name) for name in harvey_lab.__all__}


def models_in(annotation, outer=None):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation is not outer:
        yield annotation
        for field in annotation.model_fields.values():
            yield from models_in(field.annotation, annotation)
    for inner in get_args(annotation):
        yield from models_in(inner, outer)


def test_every_declared_name_is_on_the_reference_page():
    assert [name for name in DECLARED if not re.search(rf"`{name}\b", PAGE)] == []


def test_every_type_inside_a_record_is_declared():
    assert set(models_in(harvey_lab.RolloutRecord)) <= set(DECLARED.values())


def test_the_fields_that_the_page_names_exist():
    for name, fields in re.findall(
        r"^\| `(\w+)` \| (.*) \|$", PAGE.partition("## Results")[2].partition("## Err")[0], re.M
    ):
        model = DECLARED[name]
        assert set(re.findall(r"`(\w+)`", fields)) - {"pass", "fail", "None"} <= {*model.model_fields, *dir(model)}


def test_every_error_has_the_one_root():
    errors = [value for name, value in DECLARED.items() if name.endswith("Error")]
    assert len(errors) == 8 and all(issubclass(error, harvey_lab.LabError) for error in errors)
