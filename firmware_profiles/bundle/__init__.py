"""The offline bundle: one file that installs the agent on a board with no compiler, pip or package index."""
