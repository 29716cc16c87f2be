"""HOST:PORT values."""


def host_and_port(endpoint: str, key: str = "address") -> tuple[str, int]:
    host, _, port = endpoint.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536) or "/" in host:
        raise ValueError(f"{key}: {endpoint!r} is not HOST:PORT, such as 127.0.0.1:9797 or [::1]:9797")
    return host.strip("[]"), int(port)
