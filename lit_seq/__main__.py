"""`python -m lit_seq` is `lit-seq`."""

from lit_seq.cli.main import main

if __name__ == "__main__":
    main()
