"""The adapter for vLLM and its forks."""

from rocbuild.engines.vllm.model_check import check_model
from rocbuild.engines.vllm.required_ops import model_needs
from rocbuild.engines.vllm.server import (
    EAGER_ARGUMENTS,
    check_server,
    count_ranks,
    read_options,
    server_arguments,
)

__all__ = [
    "EAGER_ARGUMENTS",
    "check_model",
    "check_server",
    "count_ranks",
    "model_needs",
    "read_options",
    "server_arguments",
]
