"""The machines that hardware tests run on: boards over SSH, emulated processors and local processes."""
