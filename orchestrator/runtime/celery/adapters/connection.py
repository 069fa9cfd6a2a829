"""kombu's connection, with TLS that is verified.

kombu checks no certificate on rediss:// and no host name on amqps://. No setting mends both: options in a URL replace
`broker_use_ssl` whole, and the host name that kombu would check stays that of the first broker after a failover.
"""

import ssl
from typing import Any

import kombu

TLS_SCHEMES = ("rediss", "amqps")
AMQP_SCHEMES = ("amqp", "amqps", "pyamqp")
REDIS_SCHEMES = ("redis", "rediss", "sentinel")


class VerifiedConnection(kombu.Connection):
    """On both brokers, a URL's `ssl_*` options have the names that they have on Redis, and they override ours."""

    transport_cls: Any
    ssl: Any

    def _init_params(self, **params: Any) -> None:  # type: ignore[override]
        """kombu calls this with the parts of the first URL, and again at each failover."""
        given = params["ssl"]
        if given or params["transport"] in TLS_SCHEMES:
            options = {"ssl_cert_reqs": ssl.CERT_REQUIRED, **(given if isinstance(given, dict) else {})}
            params["ssl"] = {"ssl_check_hostname": options["ssl_cert_reqs"] != ssl.CERT_NONE, **options}
        super()._init_params(**params)

    def _establish_connection(self) -> Any:
        options, host = self.ssl, self.hostname
        if options and self.transport_cls in AMQP_SCHEMES:
            self.ssl = {name.removeprefix("ssl_"): value for name, value in options.items()}
            if self.ssl.pop("check_hostname"):
                self.ssl.setdefault("server_hostname", host or "localhost")
        try:
            return super()._establish_connection()
        finally:  # kombu replaces "localhost" with an address, which the certificate need not name.
            self.ssl, self.hostname = options, host

    def get_transport_cls(self) -> Any:
        if self.transport_cls not in REDIS_SCHEMES:
            return super().get_transport_cls()
        from orchestrator.runtime.celery.adapters import redis_transport  # Redis is slow to import.

        return redis_transport.SentinelTransport if self.transport_cls == "sentinel" else redis_transport.Transport
