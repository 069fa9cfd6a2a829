"""Redis and RabbitMQ with TLS, and Redis' Sentinel. The certificates are made on the spot, for the name localhost."""

import trustme

from tests.support.ports import free_port
from tests.support.services import RabbitMQ, Redis

PASSWORD = "s3cret"
CONSUMER_TIMEOUT_SECONDS = 4


class Certificates:
    def __init__(self, directory):
        self.authority, self.certificate, self.key = (directory / f"{name}.pem" for name in ("ca", "cert", "key"))
        authority = trustme.CA()
        issued = authority.issue_cert("localhost")
        authority.cert_pem.write_to_path(self.authority)
        issued.cert_chain_pems[0].write_to_path(self.certificate)
        issued.private_key_pem.write_to_path(self.key)


class SecureRedis(Redis):
    """It also listens with TLS and on a socket. The user `secure` has a password."""

    def __init__(self, certificates):
        super().__init__()
        self._certificates, self.tls_port, self.socket = certificates, free_port(), self.directory / "redis.sock"

    def tls_url(self, host="localhost", scheme="rediss"):
        return f"{scheme}://secure:{PASSWORD}@{host}:{self.tls_port}/0"

    def _spawn(self, *command, **options):
        files = self._certificates
        tls = ["--tls-port", self.tls_port, "--tls-cert-file", files.certificate, "--tls-key-file", files.key]
        user = ["--user", "secure", "on", f">{PASSWORD}", "~*", "&*", "+@all"]
        return super()._spawn(*command, *tls, "--tls-auth-clients", "no", "--unixsocket", self.socket, *user, **options)


class Sentinel(Redis):
    """It knows `master` by the name "main"."""

    ready_text = "+monitor master"

    def __init__(self, master):
        super().__init__()
        self._master = master

    @property
    def url(self):
        return f"sentinel://127.0.0.1:{self.port}/0"

    def _launch(self):
        settings = self.directory / "sentinel.conf"
        settings.write_text(
            f"bind 127.0.0.1\nport {self.port}\nsentinel monitor main 127.0.0.1 {self._master.port} 1\n"
        )
        return self._spawn(self._program, settings, "--sentinel")


class StrictRabbitMQ(RabbitMQ):
    """It also listens with TLS, and it is quick to drop a consumer that does not acknowledge."""

    def __init__(self, certificates):
        super().__init__()
        self._certificates, self.tls_port = certificates, free_port()

    def tls_url(self, host="localhost", scheme="amqps"):
        return f"{scheme}://guest:guest@{host}:{self.tls_port}//"

    def _spawn(self, *command, env):
        if command[0] == self._program:
            with (self.directory / "rabbitmq.conf").open("a") as settings:
                settings.write(
                    f"listeners.ssl.only = 127.0.0.1:{self.tls_port}\n"
                    f"ssl_options.certfile = {self._certificates.certificate}\n"
                    f"ssl_options.keyfile = {self._certificates.key}\n"
                    f"consumer_timeout = {CONSUMER_TIMEOUT_SECONDS * 1000}\n"
                )
            env["RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS"] += " -rabbit channel_tick_interval 200"
        return super()._spawn(*command, env=env)
