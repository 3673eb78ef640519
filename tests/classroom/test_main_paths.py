"""Each shipped lab has a short main path, which a beginner can follow."""

import pytest

from lablib.classroom.course import SHIPPED


@pytest.mark.parametrize("lab", SHIPPED.labs(), ids=lambda lab: lab.number)
def test_a_main_path_is_short_soon_has_a_task_and_ends_with_what_to_remember(lab):
    path = lab.main_path
    assert len(path) < len(lab.cells), "it has no heading 'Going further'"
    assert len(path) <= 22
    early = [cell.source for cell in path[:10] if cell.type == "code"]
    assert any("lablib.play(" in source or ".mark(" in source for source in early)
    assert "remember" in path[-1].tags
    assert [cell.place for cell in path if "@lablib.program" in cell.source] == []
