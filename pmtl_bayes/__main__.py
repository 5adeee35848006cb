"""`python -m pmtl_bayes` is the `pmtl-bayes` command."""

from pmtl_bayes.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
