"""One joystick for two games: its positions, and what each means to each game."""

from qcade.errors import UsageError, suggestion

POSITIONS = (
    "NOOP", "FIRE", "UP", "RIGHT", "LEFT", "DOWN", "UPRIGHT", "UPLEFT", "DOWNRIGHT", "DOWNLEFT",
    "UPFIRE", "RIGHTFIRE", "LEFTFIRE", "DOWNFIRE", "UPRIGHTFIRE", "UPLEFTFIRE", "DOWNRIGHTFIRE",
    "DOWNLEFTFIRE",
)  # fmt: skip

# Where a game does a thing with another position than the usual one.
EXCEPTIONS = {"assault": {"FIRE": "UP"}}

# What to keep of a position that a game lacks: as many parts as possible, sideways first.
_WORTH = {"RIGHT": 13, "LEFT": 13, "UP": 12, "DOWN": 12, "FIRE": 11}


def _parts(position: str) -> set[str]:
    return {part for part in _WORTH if part in position}


def shared_positions(first: list[str], second: list[str]) -> list[str]:
    return [position for position in POSITIONS if position in first or position in second]


def wiring(rom: str, own: list[str], joystick: list[str], overrides: dict[str, str]) -> list[str]:
    """The game's action for each position of the joystick."""
    table = {}
    for position in joystick:
        within = [action for action in own if _parts(action) <= _parts(position)]
        nearest = max(within, key=lambda a: sum(_WORTH[p] for p in _parts(a)), default=own[0])
        table[position] = EXCEPTIONS.get(rom, {}).get(nearest, nearest)
    for position, action in overrides.items():
        for word, known in ((str(position).upper(), joystick), (str(action).upper(), own)):
            if word not in known:
                raise UsageError(
                    f"The joystick's {position} = {action} names {word}, which is not one of "
                    f"{', '.join(known)}.{suggestion(word, known)}"
                )
        table[position.upper()] = action.upper()
    return list(table.values())
