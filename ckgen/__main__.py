from ckgen.cli import main

main()
