"""How `brainseg serve` listens, whom it takes images from, and what it does with them."""

import ipaddress
from dataclasses import dataclass, field, fields
from typing import Any

from brainseg.core.destinations import Tls, checked_ae_title, tls_from
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras
from brainseg.core.names import decimal_number, millimetres, yes_or_no
from brainseg.core.setting_tables import fields_of

_SWITCHES = ("organs", "dti_guided", "seg", "axial_reformat", "name_patient")
_MARGINS = ("ctv_margin", "ptv_margin", "prv_margin")


@dataclass(frozen=True)
class Route:
    """What becomes of an exam that was sent to one AE title."""

    task: str
    to: str | None = None
    model: str | None = None
    operated: bool | None = None
    extras: Extras = Extras()
    send_images: bool = False
    """The images that the contours lie on go to the destination too."""


@dataclass(frozen=True)
class Sender:
    """An `ae_title` of * stands for any."""

    ae_title: str
    network: ipaddress.IPv4Network | ipaddress.IPv6Network

    @staticmethod
    def parse(text: str) -> "Sender":
        title, _, address = text.strip().rpartition("@")
        try:
            return Sender(checked_ae_title(title), ipaddress.ip_network(address.strip(), False))
        except (ValueError, BrainSegError) as error:
            raise BrainSegError(
                f"'{text}' is not a sender such as MR1@10.0.0.5 or *@10.0.0.0/24."
            ) from error


@dataclass(frozen=True, kw_only=True)
class NodeSettings:
    """Raises BrainSegError if it would listen beyond this computer for any sender at all."""

    routes: dict[str, Route] = field(default_factory=dict)
    """By called AE title, in capitals."""
    out: str | None = None
    address: str = "127.0.0.1"
    port: int = 11112
    senders: tuple[Sender, ...] = ()
    tls: Tls | None = None
    device: str = "auto"
    quiet_seconds: float = 10
    keep_images_days: float = 7
    disk_gb: float = 50
    largest_object_mb: float = 500
    associations: int = 8

    def __post_init__(self) -> None:
        for name in _AMOUNTS:
            if not 0 < getattr(self, name) < (65536 if name == "port" else 1e6):
                raise BrainSegError(f"{name} cannot be {getattr(self, name):g}.")
        try:
            is_local = ipaddress.ip_address(self.address).is_loopback
        except ValueError as error:
            raise BrainSegError(f"'{self.address}' is not an IP address to listen on.") from error
        if not (is_local or self.senders):
            raise BrainSegError(f"To listen on {self.address}, list the allowed senders.")

    def allows(self, address: str, ae_title: str | None = None) -> bool:
        """Without a title, whether any sender at that address is allowed."""
        host = ipaddress.ip_address(address)
        host = getattr(host, "ipv4_mapped", None) or host
        if not self.senders:
            return host.is_loopback
        return any(
            host in sender.network
            and (ae_title is None or sender.ae_title.upper() in ("*", ae_title.strip().upper()))
            for sender in self.senders
        )


_AMOUNTS = {each.name: each.type for each in fields(NodeSettings) if each.type in (int, float)}


def node_settings_from(table: dict[str, Any]) -> NodeSettings:
    given = fields_of(table, " ".join(each.name for each in fields(NodeSettings)))
    for name in given.keys() & _AMOUNTS.keys():
        number = decimal_number(str(given[name]))
        given[name] = int(number) if _AMOUNTS[name] is int else number
    senders, routes = given.pop("senders", []), given.pop("routes", {})
    by_title = {checked_ae_title(title).upper(): _route(each) for title, each in routes.items()}
    if len(by_title) < len(routes):
        raise ValueError("two routes have one AE title")
    return NodeSettings(
        routes=by_title,
        senders=tuple(
            map(Sender.parse, senders.split(",") if isinstance(senders, str) else senders)
        ),
        tls=tls_from(given.pop("tls", None)),
        **given,
    )


def _route(table: dict[str, Any]) -> Route:
    names = ("task", "to", "model", "operated", "targets", "send_images", *_SWITCHES, *_MARGINS)
    given = {name: str(value).strip() for name, value in fields_of(table, " ".join(names)).items()}
    if "task" not in given:
        raise ValueError("a route lacks its task")
    options: dict[str, Any] = {name: yes_or_no(given[name]) for name in _SWITCHES if name in given}
    options |= {f"{name}_mm": millimetres(given[name]) for name in _MARGINS if name in given}
    return Route(
        given["task"].lower(),
        given.get("to"),
        given.get("model"),
        yes_or_no(given["operated"]) if "operated" in given else None,
        Extras(targets=given.get("targets"), **options),
        yes_or_no(given.get("send_images", "no")),
    )
