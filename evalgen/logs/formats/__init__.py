"""Log files of every format as one kind of table, with no meaning given to any column yet."""
