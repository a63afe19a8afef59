"""The largest inputs that are read, each far above what users bring. See docs/limits.md."""

REPORT_BYTES = 1_000_000
CELL_BYTES = 1_000_000
ROW_BYTES = 1 << 24  # of a table in text
SHEET_CELLS = 50_000_000  # from A1 to the last row and column that hold anything
UNPACKING = 200  # times its own size that a compressed table may unpack to
SMALL_TABLE_BYTES = 20_000_000  # a table may unpack to this much, however small its file
REPEATED_TEXT_BYTES = 1_000_000_000  # likewise, for text that Parquet stores once for many cells
YAML_VALUES = 100_000  # with aliases written out
IMAGE_PIXELS = 100_000_000
ARCHIVE_MEMBERS = 2_000_000
ARCHIVE_BYTES = 1_000_000_000  # unpacked
NESTING = 50  # levels of YAML, JSON or XML
