from ._commands.cli import main

main()
