"""The register maps and the format constants, declared once, as data.

This is the only part of the golden model that the hardware imports. It holds no arithmetic.
"""
