"""From a finished sum, or a gathered element, to the value that is stored."""
