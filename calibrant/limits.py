"""The largest inputs that are read, each far above what users bring. See docs/limits.md."""

REPORT_BYTES = 1_000_000
CELL_BYTES = 1_000_000
IMAGE_PIXELS = 100_000_000
ARCHIVE_MEMBERS = 2_000_000
ARCHIVE_BYTES = 4_000_000_000  # unpacked
NESTING = 50  # levels of YAML, JSON or XML
