"""One module or package for each command. A command returns data; the command line prints it."""
