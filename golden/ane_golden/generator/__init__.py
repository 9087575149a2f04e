"""Seeded random programs for regressions: valid ones, and ones that fault on purpose."""

from ane_golden.generator.case import Case, Feature
from ane_golden.generator.data import random_fp16, random_table
from ane_golden.generator.faults import FAULT_VARIANTS, faulting_case
from ane_golden.generator.programs import random_case

__all__ = [
    "FAULT_VARIANTS",
    "Case",
    "Feature",
    "faulting_case",
    "random_case",
    "random_fp16",
    "random_table",
]
