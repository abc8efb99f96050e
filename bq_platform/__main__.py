from bq_platform.cli.main import main

main()
