"""The release that this code is."""

VERSION = "0.3.0"
