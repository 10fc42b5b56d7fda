from chidorid.main import main

main()
