"""Pictures, as SVG and HTML that need no other file."""
