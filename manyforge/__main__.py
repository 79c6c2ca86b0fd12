from manyforge.cli.app import main

main()
