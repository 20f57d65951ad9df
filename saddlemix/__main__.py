from saddlemix.cli import main

main()
