"""The `xconv` command. Unlike the native one, it reads Keras files too."""

import contextlib
import json
import signal
import sys

from xconv import _native
from xconv._sources import with_keras_files_exported


def main() -> None:
    with contextlib.ExitStack() as cleanup:
        try:
            arguments = with_keras_files_exported(sys.argv[1:], cleanup)
        except _native.Error as error:
            if "--json" in sys.argv:
                print(json.dumps({"error": str(error), "kind": "bad_file"}))
            sys.exit(f"error: {error}")
        # Python would hold an interrupt back until the native code returns.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        sys.exit(_native.main(["xconv", *arguments]))


if __name__ == "__main__":
    main()
