"""The columns of the table that tells an attention kernel what each tile of queries attends to."""

START = 0  # the sequence's first row
LENGTH = 1
SHARED_START = 2
SHARED_LENGTH = 3
PREFIX_VALUES = 4  # an address, or 0
PREFIX_SCALES = 5
PREFIX_LENGTH = 6
FIRST_TOKEN = 7  # of the tile, within its sequence
COUNT = 8
