"""What a task adds to its report: a module of the task's name, with a function `findings`."""
