"""From log files to sound lists in DuckDB, and taking lists out again."""
