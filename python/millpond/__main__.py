import sys

from millpond import _command

if __name__ == "__main__":
    _command.become(sys.argv[1:])
