"""From log files to a warehouse, and from the warehouse to datasets of whole lists."""
