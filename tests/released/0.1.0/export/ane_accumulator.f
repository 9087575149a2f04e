ane_accumulator.v
