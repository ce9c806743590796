"""The release that this code is."""

VERSION = "0.4.0"
