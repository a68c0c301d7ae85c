from wellposed.cli import program

program()
