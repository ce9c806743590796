"""Another DICOM node, and how a connection is encrypted."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from brainseg.core.errors import BrainSegError
from brainseg.core.setting_tables import fields_of

if TYPE_CHECKING:
    import ssl

OWN_AE_TITLE = "BRAINSEG"


def checked_ae_title(title: str) -> str:
    if not (re.fullmatch(r"[ -\[\]-~]{1,16}", title) and title.strip()):
        raise BrainSegError(f"'{title}' is not an AE title: 1 to 16 ASCII characters.")
    return title.strip()


@dataclass(frozen=True)
class Tls:
    """PEM files: our own certificate and key, and the authorities whose certificates we trust."""

    certificate: str | None = None
    key: str | None = None
    trusted: str | None = None

    def context(self, listens: bool) -> "ssl.SSLContext":
        """A listener with `trusted` takes only senders that show a certificate from there."""
        import ssl

        purpose = ssl.Purpose.CLIENT_AUTH if listens else ssl.Purpose.SERVER_AUTH
        if listens and not self.certificate:
            raise BrainSegError("To listen with TLS, give a certificate.")
        try:
            context = ssl.create_default_context(purpose, cafile=self.trusted)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise BrainSegError(f"Cannot load the TLS files: {error.strerror}.") from error
        if self.trusted:
            context.verify_mode = ssl.CERT_REQUIRED
        return context


@dataclass(frozen=True)
class Destination:
    """A DICOM node. `calling_ae_title` is the name by which it knows BrainSeg."""

    ae_title: str
    host: str
    port: int
    calling_ae_title: str = OWN_AE_TITLE
    tls: Tls | None = None

    def __post_init__(self) -> None:
        for title in (self.ae_title, self.calling_ae_title):
            checked_ae_title(title)
        if not (self.host and isinstance(self.port, int) and 0 < self.port < 65536):
            raise BrainSegError("A destination needs a host, and a port from 1 to 65535.")

    def __str__(self) -> str:
        return f"{self.ae_title}@{self.host}:{self.port}"


def tls_from(table: dict[str, Any] | bool | None) -> Tls | None:
    if not isinstance(table, dict):
        return Tls() if table else None
    return Tls(**fields_of(table, "certificate key trusted"))


def destination_from(table: dict[str, Any]) -> Destination:
    fields = fields_of(table, "ae_title host port calling_ae_title tls")
    if missing := {"ae_title", "host", "port"} - fields.keys():
        raise ValueError(f"a destination lacks its {min(missing)}")
    return Destination(
        port=int(fields.pop("port")), tls=tls_from(fields.pop("tls", None)), **fields
    )
