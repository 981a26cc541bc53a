from signrt.cli.app import main

main()
