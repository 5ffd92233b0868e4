from whobroke.cli import main

main()
