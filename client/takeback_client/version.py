"""The release. It is spelled out because reading the package's metadata would slow every command."""

VERSION = "0.2.0"
