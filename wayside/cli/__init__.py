"""The wayside command. Subcommands import what they need only when run."""
