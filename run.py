"""jaxrot's command line in a checkout: `python run.py --help`."""

from jaxrot.cli.launch import launch

if __name__ == "__main__":
    launch()
