"""The player: a game as a piece of a web page, which needs no kernel and no network."""
