"""Files: tables, artifacts and their versions, atomic writes and hashes."""
