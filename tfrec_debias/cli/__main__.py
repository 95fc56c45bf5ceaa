from tfrec_debias.cli import main

main()
