"""Users' tables, as people and spreadsheets really save them."""
