"""The player as HTML. Where scripts may not run, what is inside the element shows in its place."""

import html
import json
from importlib.resources import files

from streamsan.check.game.game import Game
from streamsan.play.data import game_data


def element(game: Game, without_scripts: str) -> str:
    """One player. `without_scripts` is HTML. A page needs `script()` once, anywhere."""
    data = html.escape(json.dumps(game_data(game), separators=(",", ":")), quote=False)
    quoted = data.replace("'", "&#39;")
    return f"<streamsan-player data-game='{quoted}'>{without_scripts}</streamsan-player>"


def script() -> str:
    style, code = (asset(f"player.{kind}") for kind in ("css", "js"))
    return f"<script>{{\nconst STYLE = {json.dumps(style)};\n{code}}}</script>"


def asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
