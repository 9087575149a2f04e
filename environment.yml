# One environment holds Python and both simulators: cocotb embeds this Python in them.
name: ane-cosim
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - verilator=5.052
  - iverilog=13
