"""`python -m lit_seq` is `lit-seq`."""

import os
import sys

if __name__ == "__main__":
    # Python puts the working folder first on sys.path. Remove it, unless it is this package's checkout.
    checkout = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))  # noqa: PTH100, PTH120
    if sys.path[0] == os.getcwd() != checkout and not sys.flags.safe_path:  # noqa: PTH109
        del sys.path[0]

    from lit_seq.cli.main import main

    main()
