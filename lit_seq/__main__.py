"""`python -m lit_seq` is `lit-seq`."""

import os
import sys

if __name__ == "__main__":
    # Python has put the working folder first on the path. Unless it holds this package, nothing there may run.
    checkout = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))  # noqa: PTH100, PTH120
    if sys.path[0] == os.getcwd() != checkout and not sys.flags.safe_path:  # noqa: PTH109
        del sys.path[0]

    from lit_seq.cli.main import main

    main()
