from wellposed.cli import main

main()
