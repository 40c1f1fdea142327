import sys

from gda_lightning.cli import main

sys.exit(main())
