from boxcar_cli import main

main()
