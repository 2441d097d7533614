from tfruns_py.cli.app import main

main()
