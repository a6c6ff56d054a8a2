from coverlab.api.cli import main

main()
