"""Limits on a user's data. They lie far above real use, and stop a wrong file early."""

CELL = 1_000_000  # Characters.
LINE = 16 * CELL
NESTING = 50  # Levels of JSON.
CLASSES = 1_000
UNPACKED = 2 * 2**30  # Bytes within a workbook.
