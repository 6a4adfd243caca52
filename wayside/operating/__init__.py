"""What the operator's commands read and print: device lists, job files and status tables."""
