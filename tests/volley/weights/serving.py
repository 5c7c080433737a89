"""Policies, hubs, certificates and background commands, for the tests of the gRPC services."""

import asyncio
import datetime
import socket
import subprocess
import threading
from contextlib import contextmanager

import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from protos import policy_format
from protos.mlp_network import Layer, MlpNetwork
from protos.policy import Policy
from tests.support import VOLLEY, unit_bounds
from volley.rpc.access import Access
from volley.weights.hub import Hub


def policy_bytes(version, run_id="run", width=4):
    """A policy from 3 observations to 2 actions, of 24 bytes for each unit of `width`."""
    random = np.random.default_rng(version)

    def layer(outputs, inputs, activation):
        weight = random.standard_normal((outputs, inputs), np.float32)
        return Layer(weight, np.zeros(outputs, np.float32), activation)

    layers = layer(width, 3, "relu"), layer(2, width, "tanh")
    network = MlpNetwork(layers, np.zeros(3, np.float32), np.ones(3, np.float32))
    return policy_format.encode(Policy((network,), ((3,),), *unit_bounds(2), run_id=run_id, version=version))


class HubThread:
    """A hub on its own event loop, which a test drives with blocking calls."""

    def __init__(self, run_id="run", access=None, address="127.0.0.1:0"):
        self.run_id = run_id
        self._hub = Hub(run_id, access or Access())
        self._address = address
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        try:
            self.endpoint = self._run(self._hub.start(self._address))
        except Exception:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def publish(self, version, best=False, data=None, then_stop=False):
        data = data or policy_bytes(version, self.run_id)

        async def publish():
            (self._hub.publish_best if best else self._hub.publish)(version, data)
            if then_stop:
                await self._hub.stop()

        self._run(publish())
        return data

    def stop(self):
        self._run(self._hub.stop())

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)


@contextmanager
def dead_address():
    """An address that refuses connections, and that nothing else can take meanwhile."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@contextmanager
def background(*arguments):
    command = [VOLLEY, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def make_certificate(folder, name="localhost"):
    """Writes a self-signed certificate and its key, and returns their paths."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
    pem = serialization.Encoding.PEM
    certificate_file, key_file = folder / f"{name}.crt", folder / f"{name}.key"
    certificate_file.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    key_file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return str(certificate_file), str(key_file)
