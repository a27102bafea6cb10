"""A directory with one of everything that a copy must keep."""

from support.node import Node

MAKE = r"""
mkdir -p "$1"; cd "$1"
mkdir -p base/deep empty base/lost+found
echo precious >base/table; ln base/table base/deep/same; ln base/table "name with
newline"
ln -s /etc/passwd outside; mkfifo pipe; mknod null c 1 3
truncate -s 200M holes; echo middle | dd of=holes bs=1M seek=100 conv=notrunc status=none
cp /bin/true program
chown -hR 70:71 .; chown 72:73 base/deep
chmod 4750 program; chmod 750 .; chmod 3770 empty
setfattr -n user.long -v "$(printf x%0400d 0)" base/table
setfattr -n user.note -v kept base/table; setfattr -h -n trusted.note -v link outside
setfacl -m u:99:r base/table; setfacl -d -m u:99:rx base
touch -h -d '2001-02-03 04:05:06.789' base/table outside base .
"""
DESCRIBE = r"""
cd "$1"
all() { find . -path ./lost+found -prune -o "$@"; }
all -type d -printf '%p %m %U:%G %T@\n' -o -printf '%p %y %m %U:%G %T@ %n %s %l\n' | sort
all -type f -size -9M -exec cksum {} + | sort
all -print0 | sort -z | xargs -0 getfattr -h -d -e hex -m '^(user|system|trusted.note)'
"""


def make(node: Node, directory: str) -> list[str]:
    node.sh(MAKE, directory)
    return describe(node, directory)


def describe(node: Node, directory: str) -> list[str]:
    return node.sh(DESCRIBE, directory).splitlines()
