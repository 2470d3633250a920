"""The rocbuild command with each device pass as one job, which is what parts are measured against."""

from unittest import mock

from rocbuild.cli import main
from rocbuild.compiler.codegen import Backend

if __name__ == "__main__":
    with mock.patch.object(Backend, "read", return_value=None):
        main()
