"""The version of vkkit, in a module that any other can import."""

VERSION = "0.1.0"
