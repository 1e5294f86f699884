"""The commands, by subject. Each imports heavy libraries only when it is called."""
