"""Moves through a game's data as the page does, and shares nothing with the code that makes it."""

from typing import NamedTuple


class Position(NamedTuple):
    done: frozenset
    held: tuple
    win: str = ""


class Board:
    def __init__(self, data):
        self.data, self.steps = data, data["steps"]
        self.start = self._settled(Position(frozenset(), (0,) * len(data["cells"])))

    def is_free(self, position, number):
        after = self.steps[number]["after"]
        return number not in position.done and all(other in position.done for other, _ in after)

    def moves(self, position):
        return (
            [] if position.win else [n for n in range(len(self.steps)) if self.is_free(position, n)]
        )

    def move(self, position, number):
        assert number in self.moves(position)
        return self._settled(self._run(position, number))

    def play(self, moves):
        position = self.start
        for number in moves:
            position = self.move(position, number)
        return position

    def levels(self):
        """All the positions after no move, after one, and so on."""
        level = {self.start}
        while level:
            yield level
            level = {self.move(each, number) for each in level for number in self.moves(each)}

    def fewest_moves_to_win(self, ending=None):
        for count, level in enumerate(self.levels()):
            if any(each.win and ending in (None, each.win) for each in level):
                return count
        return None

    def _run(self, position, number):
        step, held = self.steps[number], list(position.held)
        wrong = [text for cell, version, text in step["wrong"] if held[cell] == version]
        for cell, version in step["sets"]:
            held[cell] = version
        win = step["failure"] or next(iter(wrong), "")
        return Position(position.done | {number}, tuple(held), win)

    def _settled(self, position):
        for number, step in enumerate(self.steps):
            if step["isAutomatic"] and not position.win and self.is_free(position, number):
                position = self._run(position, number)
        return position
