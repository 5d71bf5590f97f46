"""Lets `python -m streamer.cli` stand in for the `streamer` command."""

from streamer.cli import main

if __name__ == "__main__":
    main()
