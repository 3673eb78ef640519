"""A program as a game, in which the player is the scheduler and wins by causing a wrong read.

`window` chooses the calls, `steps` says what each must follow, and `memory` what each reads and
writes. `orders` finds the orders that go wrong, and `game` puts the values to them.

Up to its first wrong read, any legal order gives each step the inputs that it has in program order.
So the values of an ordinary trace are exact there, and the game ends at that read.
"""
