from ane_cli import main

main()
