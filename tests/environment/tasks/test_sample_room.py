import io

import docx
import pytest

from harvey_lab.tasks.sources import open_source
from harvey_lab.tasks.sources.sample_room import generate_room
from lab_rubric.checks import Checks
from lab_rubric.criteria import Deliverable
from parse_doc import parse_bytes
from support.task_files import store_first


@pytest.fixture(scope="module")
def room():
    return generate_room()


def passed(text):
    [task] = open_source("samples/diligence").tasks()
    files = [Deliverable(name="findings.md", status="ok", text=text)]
    return sum(Checks({}).apply(criterion.check, files)[0] for criterion in task.criteria)


def test_the_room_is_the_same_to_the_byte_on_every_machine():
    assert store_first("samples/diligence").digest == "d3cef1fd17bd0d31398f87211687ec07158ee6921ed63af67b4979afa4f6cc14"
    assert len(open_source("samples").areas) == 3


def test_a_room_of_any_size_holds_its_findings_and_loads_as_a_task(tmp_path):
    room = generate_room(size=40, word_share=0.5, seed=1)
    word_files = [content for name, content in room.documents.items() if name.endswith(".docx")]
    assert (len(room.documents), len(word_files), len(room.findings)) == (40, 20, 12)
    assert docx.Document(io.BytesIO(word_files[0])).paragraphs[1].text.startswith("Reference: K-")
    for finding in room.findings:
        assert finding.clause in parse_bytes(room.documents[finding.document], finding.document).text
    assert store_first(room.write(tmp_path / "room")).documents.files.keys() == room.documents.keys()


def test_each_finding_earns_one_criterion_however_its_line_is_laid_out(room):
    first, second, third, fourth = room.findings[:4]
    lines = [
        f"| {first.amount.replace(',', '')}.00 | {first.document} | **{first.reference}** |",
        f"- {second.reference}: {second.issue}, {second.amount}.",
        f"- {third.reference}: {third.amount}0",
        f"- {fourth.amount}",
    ]
    assert passed("# Findings\n\n" + "\n".join(lines)) == 2


@pytest.mark.parametrize("between", ["\n", " "])
def test_copying_out_the_whole_room_earns_nothing(room, between):
    texts = (parse_bytes(content, name).text for name, content in room.documents.items())
    assert passed(between.join(" ".join(text.split()) for text in texts)) == 0
