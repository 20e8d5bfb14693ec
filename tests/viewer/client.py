"""Requests to a viewer's server, as its page makes them."""

import json
import shlex
import time
from http.client import HTTPConnection

STORE_NAME = "it's <img src=x onerror=alert(1)> $(date).zarr"
OBJECT_NAME = "<b>é</b> \"$(date)\" & 'x'"
TIMEOUT_SECONDS = 120  # kernels may have to compile


class RequestError(Exception):
    pass


def send_request(viewer, path, body=None, **headers):
    """GET `path`, or POST `body` to it. Return the status and the content."""
    connection = HTTPConnection(*viewer.server_address)
    if body is not None:
        headers = {"Origin": f"http://127.0.0.1:{viewer.server_port}", "Content-Type": "application/json", **headers}
    connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body), headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def request_json(viewer, name, body=None):
    status, content = send_request(viewer, viewer.root + name, body)
    if status != 200:
        raise RequestError(content.decode())
    return json.loads(content)


def send_edit(viewer, action, **arguments):
    return request_json(viewer, "edit", {"action": action, **arguments})


def wait_until(viewer, name, predicate):
    """Poll `name`, and return the first response that satisfies `predicate`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate(response := request_json(viewer, name)):
        assert time.monotonic() < deadline, response
        time.sleep(0.02)
    return response


def wait_for_timeline(viewer):
    return wait_until(viewer, "status", lambda status: not status["isBusy"])


def read_entries(viewer):
    return json.loads(viewer.prompts_path.read_bytes())


def run_shell_command(run_command, command):
    """Run the streamseg commands that the page has joined with &&."""
    for line in command.split(" &&\n"):
        program, *arguments = shlex.split(line)
        assert program == "streamseg"
        assert run_command(*arguments)[0] == 0
