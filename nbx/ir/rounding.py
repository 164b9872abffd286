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


def smooth_length(least: int, twos: int) -> int:
    """The shortest that has only small factors, and of those at least so many `twos`."""
    odd = (3**i * 5**j for i in range(4) for j in range(3))
    return min(m << max(twos, (ceil_div(least, m) - 1).bit_length()) for m in odd)
