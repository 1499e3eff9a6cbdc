from steerworld.cli.main import main

main()
