from substrate.cli.main import main

main()
