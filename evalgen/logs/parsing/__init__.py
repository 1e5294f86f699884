"""SQL that gives a copy's columns their meaning and reads their values strictly."""
