import sys

from rulesight.cli.main import main

sys.exit(main())
