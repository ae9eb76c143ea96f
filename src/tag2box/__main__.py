from tag2box.cli import main

main()
