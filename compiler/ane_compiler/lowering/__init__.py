"""From graph nodes to tasks, and from tasks to a program."""
