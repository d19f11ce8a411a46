from gpserve.cli import main

main()
