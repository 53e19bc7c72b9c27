from robust_pomdp.cli import main

main()
