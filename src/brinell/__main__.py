import sys

from brinell.cli.main import main

sys.exit(main())
