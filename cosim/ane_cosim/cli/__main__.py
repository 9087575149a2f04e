from ane_cosim.cli import main

main()
