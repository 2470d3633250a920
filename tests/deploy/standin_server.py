"""A server with the habits of vLLM and its forks, over the libraries that they use. Alone, it is exposed."""

import argparse
import json
import multiprocessing
import os
import socket
import sys
from pathlib import Path

import psutil
import uvicorn
import yaml


def parse(words):
    """As Aphrodite does: underscores for dashes, and a file's options before the model."""
    words = [word.replace("_", "-") if word.startswith("--") and "=" not in word else word for word in words]
    if "--config" in words:
        options = yaml.safe_load(Path(words[words.index("--config") + 1]).read_text())
        words[1:1] = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    parser = argparse.ArgumentParser()
    serve = parser.add_subparsers().add_parser("serve")
    serve.add_argument("model_tag", nargs="?")
    serve.add_argument("--port", type=int, default=8000)
    serve.add_argument("--api-key", nargs="+")
    serve.add_argument("--allowed-origins", type=json.loads, default=["*"])
    serve.add_argument("--nnodes", "-n", type=int, default=1)
    for option in ("--host", "--dtype", "--config", "--hf-token", "--uds"):
        serve.add_argument(option)
    for switch in ("--workers", "--ignore-host", "--grpc"):
        serve.add_argument(switch, action="store_true")
    return parser.parse_args(words)


def work(pipe):
    import torch.distributed
    import zmq

    torch.distributed.init_process_group("gloo", f"tcp://{os.environ['HOST_IP']}:9001", world_size=1, rank=0)
    torch.distributed.barrier()
    shared = torch.distributed.TCPStore("127.0.0.1", 9001, 1, True, multi_tenant=True)
    any_port = torch.distributed.TCPStore("localhost", 0, 1, True)
    for store in (shared, any_port):
        store.set("key", "value")
    with zmq.Context().socket(zmq.PUB) as events, socket.create_server(("0.0.0.0", 9003)):
        events.bind("tcp://*:9002")
        pipe.send("ready")
        pipe.poll(None)


async def answer(scope, receive, send):
    if scope["type"] == "websocket":
        await send({"type": "websocket.accept"})
    else:
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"an answer"})


def main():
    options = parse(sys.argv[1:])
    sys.stderr.write(f"{options} {psutil.Process().cmdline()}\n")
    if options.workers:
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(target=work, args=[theirs], daemon=True).start()
        theirs.close()
        ours.recv()
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("" if options.ignore_host else options.host or "", options.port))
    uvicorn.Server(uvicorn.Config(answer, host=options.host, lifespan="off")).run([listener])


if __name__ == "__main__":
    main()
