from paceline.commands.cli import main

main()
