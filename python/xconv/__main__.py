"""The `xconv` command."""

import signal
import sys

from xconv import _native


def main() -> None:
    # Python would hold an interrupt back until the native code returns.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["xconv", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
