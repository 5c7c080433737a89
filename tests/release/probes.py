"""Ways to observe Volley from outside. `make_fixtures.py` and the tests share them."""

import inspect
import io
import json
import re
import runpy
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import grpc
import numpy as np
import psutil
import pyarrow.parquet as pq
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import volley
from tests.support import VOLLEY, wait_for

HERE = Path(__file__).resolve().parent
FIXTURES = HERE / "fixtures"
RUNS = ("shared", "independent", "maddpg", "fine-tuned")
HISTORY = ("episodes", "evaluations", "metrics")


def read_json(path):
    return json.loads(Path(path).read_text())


def command(*arguments):
    """Runs the installed `volley` script in this process, to save its start-up, and returns its output."""
    words, output, errors = [VOLLEY, *map(str, arguments)], io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", words),
        patch.object(sys, "excepthook", sys.excepthook),
        redirect_stdout(output),
        redirect_stderr(errors),
    ):
        try:
            runpy.run_path(VOLLEY, run_name="__main__")
        except SystemExit as end:
            assert not end.code, f"volley {' '.join(words[1:])} exited with {end.code}: {errors.getvalue()}"
    return output.getvalue()


def arguments(name):
    """A command's positional arguments, in order, from the usage line of its help."""
    usage = re.search(rf"(?is)usage:.*? {name}\b(.*?)\n\s*\n", command(name, "--help"))[1]
    return [
        {"required": not word.startswith("["), "repeats": "..." in word}
        for word in usage.split()
        if word != "[OPTIONS]"
    ]


@contextmanager
def background(words, output):
    """Starts a program that writes to the file `output`, and afterwards ends whatever is left of it."""
    with output.open("w") as stream:
        process = subprocess.Popen(
            list(map(str, words)), cwd=output.parent, stdout=stream, stderr=stream, start_new_session=True
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()


@contextmanager
def default_run(folder):
    """Trains with default settings, yields the status once the run has learnt something, and stops it."""
    output = folder.with_name("output.txt")
    words = [VOLLEY, "train", "Pendulum-v1", "--run-dir", folder]
    # None of these affects what is learnt. They save time, and let the run finish on a busy machine.
    for setting in (
        "report.picture=false",
        "evaluation.final_timeout_seconds=600",
        "cluster.hang_seconds=600",
    ):
        words += ["--set", setting]
    with background(words, output) as process:

        def learning():
            assert process.poll() is None, output.read_text()
            with suppress(FileNotFoundError):
                status = read_json(folder / "status.json")
                return status if status["updates"] and status["episodes"] else None
            return None

        yield wait_for(learning, 600)
        command("stop", folder)
        assert process.wait(900) == 0, output.read_text()


def flatten(settings):
    """Turns sections of settings into one mapping with keys such as `learner.gamma`."""
    sections = {name: section for name, section in settings.items() if isinstance(section, dict)}
    return {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}


def json_keys(content):
    """The keys of a JSON object, with those of the objects inside it as `outer.inner`."""
    keys = set(content)
    for key, value in content.items():
        for inner in value if isinstance(value, list) else [value]:
            # Which packages a run records is data, not part of the format.
            if isinstance(inner, dict) and key != "packages":
                keys |= {f"{key}.{name}" for name in json_keys(inner)}
    return sorted(keys)


def rows(table):
    """An Arrow table's rows, as they are after a trip through JSON."""
    return json.loads(json.dumps(table.to_pylist()))


def column_types(folder):
    """The type of each column of a Parquet data set, without the names that Arrow gives to inner fields."""

    def name(kind):
        if hasattr(kind, "key_type"):
            return f"map<{kind.key_type}, {kind.item_type}>"
        return f"list<{kind.value_type}>" if hasattr(kind, "value_type") else str(kind)

    return {field.name: name(field.type) for field in pq.read_table(folder).schema}


def parameters(function):
    """Each parameter's name, its kind and, if it has one, its default."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        found.append({"name": parameter.name, "kind": parameter.kind.name})
        if parameter.default is not parameter.empty:
            found[-1]["default"] = repr(parameter.default)
    return found


def resolve(name):
    """The object that a name such as `volley.unityagents.BrainInfo` stands for."""
    found = volley
    for part in name.split(".")[1:]:
        found = getattr(found, part)
    return found


@contextmanager
def public_objects():
    """An object of each public type that can be had without a live run."""
    run = volley.load_run(FIXTURES / "shared")
    with volley.unityagents.UnityEnvironment(file_name="tennis") as environment:
        brain = environment.brain_names[0]
        yield {
            "Policy": run.policy(),
            "Run": run,
            "Run.summary": run.summary,
            "Run.solved_at": run.solved_at,
            "Evaluation": volley.evaluate(run.path, episodes=1),
            "UnityEnvironment": environment,
            "BrainParameters": environment.brains[brain],
            "BrainInfo": environment.reset()[brain],
            "Curriculum": environment.curriculum,
        }


def dial(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


def grpc_surface(address):
    """Asks a server, by reflection, for its services, routes, and the fields of Volley's messages."""
    with dial(address) as channel:
        stub = reflection_pb2_grpc.ServerReflectionStub(channel)

        def ask(**question):
            request = reflection_pb2.ServerReflectionRequest(**question)
            (answer,) = stub.ServerReflectionInfo(iter([request]), timeout=120)
            return answer

        services = [service.name for service in ask(list_services="").list_services_response.service]
        files = [
            FileDescriptorProto.FromString(data)
            for service in services
            if service.startswith("volley.")
            for data in ask(file_containing_symbol=service).file_descriptor_response.file_descriptor_proto
        ]
    lines = {f"service {service}" for service in services}
    for file in files:
        lines.add(f"package {file.package} has the C# namespace {file.options.csharp_namespace}")
        for service in file.service:
            for method in service.method:
                request = "stream " * method.client_streaming + method.input_type[1:]
                reply = "stream " * method.server_streaming + method.output_type[1:]
                lines.add(f"rpc /{file.package}.{service.name}/{method.name}({request}) returns ({reply})")
        for message in file.message_type:
            for field in message.field:
                label = (
                    "repeated " * (field.label == field.LABEL_REPEATED) + "optional " * field.proto3_optional
                )
                kind = field.type_name or FieldDescriptorProto.Type.Name(field.type)[len("TYPE_") :].lower()
                lines.add(f"field {label}{kind} {file.package}.{message.name}.{field.name} = {field.number}")
    return sorted(lines)


def pth_exports(source, folder, expected, *flags):
    """Exports to an empty folder. Gives each file's shapes, and the outputs of its forward pass."""
    import torch

    command("export", source, "-o", folder / "actor.pth", *flags)
    found = {}
    for file in sorted(folder.glob("*.pth")):
        state = {key: value.double().numpy() for key, value in torch.load(file, weights_only=True).items()}
        is_critic, depth = "critic" in file.name, sum(key.startswith("fc") for key in state) // 2
        slope = 0.0 if is_critic else expected["negative_slope"]
        x = _inputs(expected, state["fc1.weight"].shape[1])
        for number in range(1, depth + 1):
            x = x @ state[f"fc{number}.weight"].T + state[f"fc{number}.bias"]
            if f"ln{number}.weight" in state:
                x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
                x = x * state[f"ln{number}.weight"] + state[f"ln{number}.bias"]
            if number < depth:
                x = np.where(x > 0, x, slope * x)
        found[file.name] = {
            "shapes": {key: list(value.shape) for key, value in state.items()},
            "outputs": (x if is_critic else np.tanh(x)).tolist(),
            "support": state.get("support", np.zeros(0)).tolist(),
        }
    return found


def _inputs(expected, width):
    """The recorded observations as the input of an actor network, an agent's critic or a scene's critic."""
    observations = np.array(expected["observations"])
    actions = np.array(expected["actions"]["newest"]).clip(-1, 1)
    own = [values.reshape(-1, values.shape[-1]) for values in (observations, actions)]
    scene = [values.reshape(len(values), -1) for values in (observations, actions)]
    return next(x for x in (own[0], np.hstack(own), np.hstack(scene)) if x.shape[1] == width)
