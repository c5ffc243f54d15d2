import sys

from qcade.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
