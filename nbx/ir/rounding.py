"""Whole numbers for tiles, blocks and alignment."""


def ceil_div(size: int, by: int) -> int:
    return -(-size // by)


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def floor_power_of_two(n: int) -> int:
    return 1 << n.bit_length() - 1


def even_split(size: int, most: int) -> int:
    """The smallest piece that covers `size` in as few pieces as `most` does."""
    return ceil_div(size, ceil_div(size, max(1, most)))


def round_up_loosely(size: int, multiple: int, bits: int) -> int:
    """To a multiple with few significant `bits`, so that like sizes become the same."""
    return round_up(size, max(multiple, 1 << max(0, size.bit_length() - bits)))
