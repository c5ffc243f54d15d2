"""The games that qcade builds itself."""


def game_title(rom: str) -> str:
    return rom.title().replace("_", "")
