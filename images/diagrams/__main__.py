"""Rebuilds the drawn pictures: `uv run python -m images.diagrams [NN]`.

Each module `labNN` lists its diagrams in `DIAGRAMS`, by their files' names in labs/images.
"""

import sys
from importlib import import_module
from pathlib import Path

from lablib.course.clocks.figures import machines
from lablib.course.clocks.machines import recorded_speeds
from lablib.views.picture import Picture

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

number = sys.argv[1] if sys.argv[1:] else "*"
for module in sorted(HERE.glob(f"lab{number}.py")):
    for name, draw in import_module(f"images.diagrams.{module.stem}").DIAGRAMS.items():
        (ROOT / f"labs/images/{name}.png").write_bytes(Picture(draw).png(100))
if number in ("*", "01"):
    (ROOT / "images/machines.png").write_bytes(machines(recorded_speeds()).png())
