"""`anesim bench`: how few cycles the hardware needs, and how fast they simulate."""
