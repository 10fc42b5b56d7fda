from chidorictl.main import main

main()
