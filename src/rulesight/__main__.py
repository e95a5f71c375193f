import sys

from rulesight.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
