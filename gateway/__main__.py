"""Starts the `gateway` command."""

from gateway.process.runtime import freeze_imports, gc_postponed


def main() -> None:
    with gc_postponed():
        from gateway import cli  # importing, too, creates many objects and little garbage

        freeze_imports()
        cli.main()


if __name__ == "__main__":
    main()
