"""Where a daemon tells the others to reach it, and whether they can."""

from collections.abc import Iterable

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from chidori_journal.errors import Invalid
from chidori_journal.storage.postgres.members import Member, MemberState
from chidori_proto.discovery import is_loopback
from chidorid.config import Config

_WILDCARDS = ("0.0.0.0", "[::]")
_ALIVE_S = 3.0  # A daemon reports every second or two.


def is_local(address: str) -> bool:
    return address.startswith("unix:") or is_loopback(address.removeprefix("tls://").rpartition(":")[0])


def advertised(config: Config, socket_address: str) -> tuple[str, str]:
    """Return the address for the other daemons, and the certificate that is served there, if any."""
    tcp = config.tcp
    if tcp is None:
        return socket_address, ""
    address = tcp.advertise or tcp.listen
    host, _, port = address.rpartition(":")
    if is_loopback(host) and not int(port):
        return socket_address, ""
    if host in _WILDCARDS or not int(port):
        raise Invalid(
            f"tcp.{'advertise' if tcp.advertise else 'listen'}: the other daemons cannot connect to {address}; "
            'set tcp.advertise to the host and port at which they reach this one, such as "10.0.0.5:7477"'
        )
    if tcp.cert:
        return f"tls://{address}", _own_certificate(config.read(tcp.cert, "tcp.cert"))
    if not is_loopback(host):
        setting = "advertise" if tcp.advertise else "listen"
        raise Invalid(
            f"tcp.{setting} = {address!r} needs TLS, or tokens would travel in the clear; set tcp.cert and tcp.key"
        )
    return address, ""


def require_reachable(own: Member, members: Iterable[MemberState]) -> None:
    """Raise if the active daemon is on another machine, and one of the two can be reached only from its own."""
    for other in (each.member for each in members if each.is_active and each.silent_s < _ALIVE_S):
        if other.boot_id != own.boot_id and (is_local(own.address) or is_local(other.address)):
            which = "this daemon" if is_local(own.address) else "that daemon"
            raise Invalid(
                f"the active daemon is on another machine, {other.name}, and {which} has no address that another "
                f"machine can reach; give {which} a [tcp] with TLS, and restart it"
            )


def name_in(certificate: str) -> str:
    """Return a host name or an address for which the certificate is valid, or "" if it has none."""
    parsed = x509.load_pem_x509_certificate(certificate.encode())
    names = [str(each.value) for each in parsed.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    for extension in parsed.extensions:
        if isinstance(listed := extension.value, x509.SubjectAlternativeName):
            addresses = listed.get_values_for_type(x509.IPAddress)
            names = listed.get_values_for_type(x509.DNSName)
            names += [f"[{each}]" if each.version == 6 else str(each) for each in addresses]
    return names[0].replace("*", "any") if names else ""


def _own_certificate(chain: bytes) -> str:
    """The file may also hold the authorities' certificates, or the key, and none of those must be published."""
    try:
        return x509.load_pem_x509_certificate(chain).public_bytes(Encoding.PEM).decode()
    except ValueError:
        raise Invalid("tcp.cert: the file holds no certificate in PEM") from None
