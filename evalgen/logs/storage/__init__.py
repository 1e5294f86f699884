"""The warehouse's DuckDB file: a catalogue of copies, and the tables derived from them."""
