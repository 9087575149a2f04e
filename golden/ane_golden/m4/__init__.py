"""The M4's descriptor format. Past this folder, a task is a task, whichever chip it was for."""
