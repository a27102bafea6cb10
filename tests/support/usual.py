"""The volume and command lines of most scenarios, so that each test shows only how it differs."""

TAGS = {"cluster": "prod"}
FILES = {"db": "precious"}
DATA = "/mnt/data"

VOLUME = ("--tag", "cluster=prod", "--mount", DATA)
UP, DOWN, STATUS = ("up", *VOLUME), ("down", *VOLUME), ("status", *VOLUME)
CREATE = ("--create", "--size", "1G")
# A size that every cloud has.
CREATE_ANYWHERE = ("--create", "--size", "10G")
# For a run that is meant to give up. It still has time for its first calls on a loaded machine.
BRIEFLY = ("--timeout", "3s")

CONFIG = f"""\
[volume.data]
tag = ["cluster=prod"]
mount = "{DATA}"
"""
